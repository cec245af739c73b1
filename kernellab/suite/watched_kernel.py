"""Runs as a script: start a Jupyter kernel, and end it and all its children when the runner ends.

The kernel's own watch on its parent is a Python thread, which a hung call can keep from running.
"""

import os
import signal
import subprocess
import sys

_GLANCE_S = 0.1


def main(runner: int, arguments: list[str]) -> None:
    if os.getpgrp() != os.getpid():
        os.setpgrp()
    kernel = subprocess.Popen([sys.executable, "-m", "ipykernel_launcher", *arguments])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It is meant for the kernel.
    while os.getppid() == runner:
        try:
            kernel.wait(_GLANCE_S)
            break
        except subprocess.TimeoutExpired:
            continue
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
