"""A kernel's text as pcpp preprocesses it. This needs no device, and nothing compiled comes of it.

pcpp knows only the commonest of the macros that a real compiler predefines.
"""

import contextlib
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PREDEFINED = {
    "CUDA": ["__CUDACC__ 1", "__CUDACC_RTC__ 1", "__CUDA_ARCH__ 800", "__cplusplus 201703L"],
    "OpenCL": ["__OPENCL_VERSION__ 120", "__OPENCL_C_VERSION__ 120", "cl_khr_fp64 1"],
}
_LINE_ENDS_TO_PYTHON_ALONE = re.compile("[\v\f\x1c-\x1e\x85\u2028\u2029]")


def preprocessed(
    text: str, language: str, folders: Sequence[Path], read: Callable[[Path], str]
) -> str:
    """The first folder is the text's own. `read` gives a header's text, or raises an OSError."""
    from pcpp import Preprocessor

    class Quiet(Preprocessor):  # type: ignore[misc]
        """What is wrong with the text is for the compiler to say."""

        def on_error(self, *_: Any) -> None:
            pass

        def on_directive_unknown(self, *_: Any) -> bool:
            return True

        def on_file_open(self, _is_system_include: bool, path: str) -> io.StringIO:
            return io.StringIO(_LINE_ENDS_TO_PYTHON_ALONE.sub(" ", read(Path(path))))

    reader = Quiet()
    reader.temp_path, reader.path = list(map(str, folders[:1])), list(map(str, folders[1:]))
    for macro in PREDEFINED[language]:
        reader.define(macro)
    words = []
    with contextlib.suppress(Exception):  # Such as a header that includes itself for ever.
        reader.parse(_LINE_ENDS_TO_PYTHON_ALONE.sub(" ", text) + "\n")
        while token := reader.token():
            words.append('""' if token.type == reader.t_STRING else str(token.value))
    return re.sub(r"^\s*#.*", "", "".join(words), flags=re.MULTILINE)
