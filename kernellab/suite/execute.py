"""Run one notebook under papermill, in this interpreter's environment."""

import io
import json
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbconvert import HTMLExporter

import kernellab
from kernellab._files import write_whole
from kernellab.experiment.handle import RUNNERS_DEVICE
from kernellab.results import folder
from kernellab.results.provenance import anonymous
from kernellab.suite import watched_kernel
from kernellab.suite.notebooks import Notebook

_SCRIPTS = re.compile(r"<script\b.*?</script>", re.DOTALL | re.IGNORECASE)


class _Lines(io.TextIOBase):
    def __init__(self, on_line: Callable[[str], None]) -> None:
        self._on_line = on_line

    def write(self, text: str) -> int:
        for line in filter(None, text.splitlines()):
            self._on_line(line)
        return len(text)


def record_waiting(
    notebook: Notebook,
    parameters: dict[str, Any],
    out: Path,
    record: dict[str, Any],
) -> None:
    _record(notebook, parameters, out, record | {"error": "it has not been run"})


def _record(
    notebook: Notebook, parameters: dict[str, Any], out: Path, record: dict[str, Any]
) -> None:
    shown = anonymous(notebook.defaults | parameters)
    shown.pop("out", None)
    folder.write_json(out / folder.EXECUTION_FILE, {"parameters": shown} | record)


def execute(
    notebook: Notebook,
    parameters: dict[str, Any],
    out: Path,
    record: dict[str, Any],
    *,
    timeout: int,
    on_cell: Callable[[], None],
    on_line: Callable[[str], None],
) -> None:
    """However the notebook ends, `out` gets it as far as it ran, and a record of how it ended."""
    # Stands if this process is interrupted or killed.
    _record(notebook, parameters, out, record | {"error": "it was interrupted"})
    if "out" in notebook.defaults:
        parameters = parameters | {"out": str(out)}
    start, error = time.monotonic(), ""
    try:
        executed = _papermill(notebook, parameters, out, timeout, on_cell, on_line)
        outputs = (output for cell in executed.cells for output in cell.get("outputs", []))
        # papermill skips the cells after sys.exit(), and calls that a success.
        if any(output.get("ename") == "SystemExit" for output in outputs):
            error = "a cell called sys.exit()"
    except papermill.PapermillExecutionError as failure:
        error = f"cell {failure.exec_count} raised {failure.ename}: {failure.evalue}"
    except CellTimeoutError:
        error = f"a cell did not end within {timeout} s (see --timeout)"
    except DeadKernelError:
        error = "a cell ended the notebook's process"
    except Exception as failure:  # The kernel did not start, say. The other notebooks go on.
        error = f"{type(failure).__name__}: {failure}"
    try:
        if (out / folder.NOTEBOOK_FILE).exists():
            write_whole(
                out / folder.NOTEBOOK_PAGE, _as_page(out / folder.NOTEBOOK_FILE, notebook.name)
            )
    except OSError as failure:
        error = error or f"its page could not be written: {failure}"
    except ValueError:  # papermill writes in place, so a full disk leaves part of a notebook.
        (out / folder.NOTEBOOK_FILE).unlink()
    ending = {"error": anonymous(error), "seconds": round(time.monotonic() - start, 1)}
    _record(notebook, parameters, out, record | ending)


def _papermill(
    notebook: Notebook,
    parameters: dict[str, Any],
    out: Path,
    timeout: int,
    on_cell: Callable[[], None],
    on_line: Callable[[str], None],
) -> Any:
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="kernellab-") as scratch:
        # A plain UTF-8 copy: papermill takes no other encoding, and reads braces in a path.
        plain = Path(scratch, "notebook.ipynb")
        plain.write_text(json.dumps(json.loads(notebook.path.read_bytes())))
        return papermill.execute_notebook(
            str(plain),
            str(out / folder.NOTEBOOK_FILE).replace("{", "{{").replace("}", "}}"),
            parameters,
            kernel_name="python3",
            language="python",
            cwd=notebook.path.parent,
            progress_bar=False,
            stdout_file=_Lines(on_line),
            execution_timeout=timeout,
            kernel_manager_class=_own_kernel_manager(
                Path(scratch, "kernel"), parameters.get("device")
            ),
            shutdown_kernel="immediate",
            on_cell_executed=lambda **_: on_cell(),
        )


def _own_kernel_manager(sockets: Path, device: Any) -> type[AsyncKernelManager]:
    """Ignores installed kernelspecs, which may point at another environment."""
    home = Path(kernellab.__file__).resolve().parents[1]
    paths = [] if home.name == "site-packages" else [str(home)]
    paths += [
        str(Path(p).resolve()) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p
    ]
    command = [sys.executable, "-m", watched_kernel.__name__, str(os.getpid())]
    command += ["-f", "{connection_file}"]
    environment = {"PYTHONPATH": os.pathsep.join(paths).replace("$", "$$")}
    environment[RUNNERS_DEVICE] = str(device).replace("$", "$$")
    spec = KernelSpec(argv=command, language="python", env=environment)

    class OwnKernelManager(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, transport="ipc", ip=str(sockets))

        @property
        def kernel_spec(self) -> KernelSpec:
            return spec

    return OwnKernelManager


def _as_page(executed: Path, title: str) -> str:
    """Without scripts, since nbconvert's come from the internet and the page must open offline."""
    resources = {"metadata": {"name": title}}
    page, _ = HTMLExporter().from_notebook_node(nbformat.read(executed, as_version=4), resources)
    return _SCRIPTS.sub("", page)
