"""Runs as a script: start a Jupyter kernel, and end it and all its children when the runner ends.

The kernel's own watch on its parent is a Python thread, which a hung call can keep from running.
SIGTERM ends them too. This process outlives the kernel, so its end shows that the device is free.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

LONGEST_END_S = 30
"""A killed process lives on until the driver has taken back its memory and stopped its work."""
_GLANCE_S = 0.02


def main(runner: int, arguments: list[str]) -> None:
    if os.getpgrp() != os.getpid():
        os.setpgrp()
    received: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    kernel = subprocess.Popen([sys.executable, "-m", "ipykernel_launcher", *arguments])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It is meant for the kernel.
    while os.getppid() == runner and not received and kernel.poll() is None:
        time.sleep(_GLANCE_S)
    kernel.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        kernel.wait(LONGEST_END_S)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
