"""`kernellab new`: a notebook and a kernel file to start from."""

import json
import re
from pathlib import Path

from kernellab.experiment.schemas import SCHEMAS
from kernellab.suite.notebooks import UsageError

TEMPLATE = Path(__file__).with_name("template")
_PLACEHOLDER = "my_experiment"


def create(target: Path) -> list[Path]:
    name = target.name.removesuffix(".ipynb")
    # Such a name means the same in a file's name, a Python string and Markdown.
    if not re.fullmatch(r"[^\W_][\w -]{0,59}", name) or name.endswith(" "):
        raise UsageError(f"{name!r} will not do as a name: use letters, digits, spaces, _ and -")
    if name in SCHEMAS:
        raise UsageError(f"{name} is a built-in experiment; choose another name")
    quoted = json.dumps(name)[1:-1]
    texts = {
        target.with_name(f"{name}.ipynb"): (TEMPLATE / "experiment.ipynb")
        .read_text("utf-8")
        .replace(_PLACEHOLDER, quoted),
        target.with_name(f"{name}.cl"): (TEMPLATE / "kernels.txt").read_text("utf-8"),
    }
    if taken := [path for path in texts if path.exists() or path.is_symlink()]:
        raise UsageError(f"{taken[0]} exists already, and nothing is overwritten")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write the files: {error}") from None
    return list(texts)
