"""A real one-node Slurm on loopback, with two kinds of GPU that exist only as counts."""

import contextlib
import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.suite.commands import until

CONFIGURATION = """
ClusterName=kernellab
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
KillWait=5
GresTypes=gpu
NodeName={host} NodeAddr={address} CPUs=8 RealMemory=65536 Features=fast Gres=gpu:old:1,gpu:new:1
PartitionName=main Nodes=ALL Default=YES
PartitionName=closed Nodes=ALL State=DOWN
"""
GPUS = "Name=gpu Type=old File=/dev/null\nName=gpu Type=new File=/dev/zero\n"


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is missing: apt-get install slurmctld slurmd slurm-client munge"
    return found


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@contextlib.contextmanager
def running(monkeypatch):
    host = socket.gethostname()
    address = socket.gethostbyname(host)  # Slurm listens there, or else on every address.
    assert ipaddress.ip_address(address).is_loopback, f"{host} must name a loopback address"
    with contextlib.ExitStack() as stack:
        # A short path, since it holds sockets.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        with socket.create_server((address, 0)) as one, socket.create_server((address, 0)) as two:
            ports = [each.getsockname()[1] for each in (one, two)]
        facts = {"host": host.partition(".")[0], "address": address, "user": getpass.getuser()}
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, ports=ports, **facts))
        (home / "gres.conf").write_text(GPUS)
        (key := home / "munge.key").touch(0o600)
        key.write_bytes(os.urandom(128))
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))

        def start(name, *options):
            daemon = subprocess.Popen([program(name), *options], cwd=home)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        # It must be forced to use a folder that other users cannot enter.
        start("munged", "-F", "--force", *(f"--{k}={home}/munge.{v}" for k, v in files.items()))
        until((home / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(lambda: output(program("sinfo"), "-h", "-p", "main", "-o", "%t") == "idle", 30)
        try:
            yield
        finally:
            output("scancel", "--me")
            until(lambda: not output("squeue", "-h"))
