"""A kernel's text, with its defines and the headers that it may include."""

import copy
import functools
import hashlib
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from kernellab.devices import edits
from kernellab.devices.errors import CompileError
from kernellab.devices.headers import DIALECT, Copy, Headers, is_bundled, text_of
from kernellab.devices.preprocessor import preprocessed

Built = TypeVar("Built")
_LINE_MARK = re.compile(r'#line (\d+) "(.*)"')
_DEFINED_TWICE = re.compile(r"error.*(redefin|already been|has already|too deeply|includes itself)")
_bundled: dict[Path, "Source"] = {}
edits.bundled_files.listeners.append(_bundled.clear)
_users_files: dict[Path, bytes] = {}
_IMPORTED_NS = time.time_ns()


def define_texts(defines: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """What the compiler sees of them. To Python, 2 and 2.0 are the same."""
    return tuple(
        (name, str(int(value) if isinstance(value, bool) else value))
        for name, value in sorted(defines.items())
    )


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    is_exact: bool = False
    """Each operation rounds as IEEE 754 says: nothing is contracted or approximated."""
    headers: Headers = field(default_factory=Headers)

    def with_defines(self, defines: Mapping[str, Any]) -> "Source":
        lines = "".join(f"#define {name} {text}\n" for name, text in define_texts(defines))
        headers = self.headers
        if lines and "search path" in headers.needs:  # A define may name a header.
            (headers := copy.deepcopy(headers)).gather(lines + self.text)
            _note(headers.contents)
        return replace(self, text=lines + self.text, headers=headers)

    def followed_by(self, text: str) -> "Source":
        return replace(self, text=f"{self.text}\n\n{text}") if text else self

    @functools.cached_property
    def digest(self) -> str:
        """Of all that a compiler can read."""
        everything = self.text, self.is_exact, self.headers.contents, self.headers.found_elsewhere
        return hashlib.sha256(ascii(everything).encode()).hexdigest()

    @functools.cached_property
    def users_words(self) -> set[str]:
        """Those of the text and of headers that are not kernellab's, and `##` if that is there."""
        headers = (
            text_of(each) for path, each in self.headers.contents.items() if not is_bundled(path)
        )
        text = _LINE_MARK.sub("", "\n".join([self.text, *headers]))
        return set(re.findall(r"\w+|##", text))

    def preprocessed(self, language: str) -> str:
        folders = (self.headers.folder, *self.headers.search_path)
        return preprocessed(self.text, language, folders, self.headers.text)

    def origin(self, line: int) -> str:
        """The `file:line` that a line of the text came from, for compilers that ignore `#line`."""
        name, number = self.name, 1
        for earlier in self.text.split("\n")[: line - 1]:
            mark = _LINE_MARK.match(earlier)
            name, number = (mark[2], int(mark[1])) if mark else (name, number + 1)
        return f"{name}:{number}"

    def built(self, build: Callable[[str, list[Path]], Built]) -> Built:
        """Call a compiler with a text and a search path. Its errors name the user's files.

        A header with no include guard, which cannot be compiled a second time, is included once.
        """
        once: set[Path] = set()
        while True:
            with self.headers.copied(self.text, once) as files:
                try:
                    return build(f'#include "{files.main}"\n', files.search_path)
                except CompileError as error:
                    file, target, log = error.file, error.target, self._mended(error.log, files)
            clashes = "\n".join(filter(_DEFINED_TWICE.search, log.split("\n")))
            repeated = {path for path in self.headers.contents if str(path) in clashes} - once
            if not repeated:
                raise CompileError(file, target, log)
            once |= repeated

    def _mended(self, log: str, files: Copy) -> str:
        main = re.compile(rf"{re.escape(str(files.main))}:(\d+)")
        log = main.sub(lambda place: self.origin(int(place[1])), log)
        log = re.sub(
            r"^In file included from (?:\d+|<\w+>|\S*/tempfile\S*):1:\n", "", log, flags=re.M
        )
        return files.with_real_paths(log)


def load(path: Path) -> Source:
    """As its files are now, or for a bundled one, as they were at the last look."""
    if time.monotonic() > edits.bundled_files.next_look:
        edits.bundled_files.look()
    if source := _bundled.get(path):
        return source
    stamp, content = edits.stamp(path), path.read_bytes()
    source = from_text(path, text_of(content))
    if is_bundled(path):
        edits.bundled_files.add({path: stamp})
        _bundled[path] = source
    _note({path.absolute(): content})
    return source


def from_text(path: Path, text: str, *, is_exact: bool = False) -> Source:
    """As `load`, for text that stands for a file at `path`."""
    folder = path.parent.resolve()
    search_path = (DIALECT.parent,) if is_bundled(folder) else (DIALECT.parent, Path.cwd(), folder)
    (headers := Headers(folder, search_path)).gather(text := text.removeprefix("\ufeff"))
    _note(headers.contents)
    edits.bundled_files.add(headers.stamps if is_bundled(folder) else {})
    name = re.sub(r'["\\\n]', "_", path.name)
    return Source(path.name, f'#line 1 "{name}"\n{text}\n', is_exact, headers)


def _note(contents: Mapping[Path, bytes]) -> None:
    for path, content in contents.items():
        if not is_bundled(path) and (stamp := edits.stamp(path)) and stamp[-1] < _IMPORTED_NS:
            _users_files.setdefault(path, content)


def users_files() -> dict[Path, bytes]:
    """All that was read for a kernel, less kernellab's own and what was written meanwhile."""
    return dict(_users_files)
