"""What can go wrong between a kernel and a device."""


class Unavailable(RuntimeError):
    """This device cannot run that. `compare` lists the variant as unavailable, with the message."""


class NoDevice(RuntimeError):
    """The device asked for is missing or broken. The message says what to install."""


class CompileError(RuntimeError):
    """A kernel did not compile. The message has its file, line and the compiler's words."""

    def __init__(self, file: str, target: str, log: str) -> None:
        super().__init__(f"{file} did not compile for {target}:\n{log.strip()}")
