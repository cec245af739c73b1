"""What stands for kernel source in the key of a stored search.

The spelling belongs to the format of tuning records: another would lose what users have stored.
None of it goes to a compiler.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernellab.devices.headers import DIALECT, is_bundled, text_of
from kernellab.devices.source import Source, from_text, load

_FILE_NAME = re.compile(r"[^\n;{}#]+\.(cl|cu|cuh|h|hpp|c|cpp|ptx|py)")
_PLAIN_INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')


def texts_of(sources: Any) -> Iterator[str]:
    """Of `kl.tune`'s `source`: each text or file, and then its headers."""
    seen: set[Path] = set()
    for part in sources if isinstance(sources, list | tuple) else [sources]:
        if not isinstance(part, str | os.PathLike):
            raise TypeError(f"source must be text or a file's path, not {type(part).__name__}")
        # Taken for text, the name of a missing file would hide every edit.
        is_path = not isinstance(part, str) or _FILE_NAME.fullmatch(part)
        if is_path or os.path.isfile(part):  # noqa: PTH113  Never raises.
            yield Path(part).read_bytes().decode("latin-1")
            seen.add(Path(part).resolve())
            headers = load(Path(part)).headers.contents
        else:
            yield str(part)
            found = from_text(Path("kernel"), str(part)).headers.contents
            headers = {path: each for path, each in found.items() if not is_bundled(path)}
        yield from (each.decode("latin-1") for path, each in headers.items() if path not in seen)
        seen.update(headers)


def as_one_text(source: Source) -> str:
    """Each header where it is first named; and a digest, if that does not say everything."""
    headers, listed = source.headers.contents, list[Path]()
    mark, _, text = source.text.removesuffix("\n").partition("\n")
    is_whole = True

    def joined(name: str, folder: Path, text: str) -> str:
        nonlocal is_whole
        is_whole &= text.splitlines() == text.removesuffix("\n").split("\n") or not text
        parts = [f'#line 1 "{name}"']
        for number, line in enumerate(text.splitlines(), start=1):
            named = _PLAIN_INCLUDE.match(line)
            path = named and (DIALECT if named[1] == DIALECT.name else folder / named[1])
            if not path or (path := Path(os.path.normpath(path))) not in headers:
                parts.append(line)
                continue
            is_new = path not in listed
            is_whole &= (is_new or is_bundled(path)) and "/*" not in line
            listed.append(path)
            inner = joined(path.name, path.parent, text_of(headers[path])) if is_new else ""
            parts += [inner, f'#line {number + 1} "{name}"']
        return "\n".join(parts) + "\n"

    whole = joined(mark.split('"')[1], source.headers.folder, text)
    return whole if is_whole and set(listed) == set(headers) else whole + source.digest
