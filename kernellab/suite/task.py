"""A job with its folder, where it records how it ended."""

from pathlib import Path
from typing import Any, NamedTuple

from kernellab.results import folder
from kernellab.results.provenance import anonymous
from kernellab.suite.jobs import Job


class Task(NamedTuple):
    job: Job
    out: Path
    fingerprint: dict[str, str]
    timeout: int

    def record(self, error: str, **more: Any) -> None:
        shown = anonymous(self.job.values)
        shown.pop("out", None)
        record = {"parameters": shown, "fingerprint": self.fingerprint, "error": anonymous(error)}
        folder.write_json(self.out / folder.EXECUTION_FILE, record | more)
