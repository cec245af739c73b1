"""`python tests/promises/make.py CHECKOUT`: have the release there make its own fixtures."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


class Release:
    def __init__(self, checkout, scratch):
        self.checkout, self.scratch = checkout, scratch
        asked = "import kernellab as kl; print(kl.__version__, kl.__file__)"
        self.version, file = self.python("-c", asked).strip().split(maxsplit=1)
        if not Path(file).is_relative_to(checkout):
            sys.exit(f"{file} was imported, which is not in {checkout}")

    def python(self, *args, cwd=None, cache="cache"):
        env = {"PYTHONPATH": str(self.checkout), "KERNELLAB_CACHE": str(self.scratch / cache)}
        options = {"cwd": cwd or self.scratch, "env": os.environ | env, "text": True}
        return subprocess.check_output([sys.executable, *args], **options)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")


def face(release, out):
    out.mkdir(parents=True)
    write_json(out / "face.json", json.loads(release.python(HERE / "face.py", release.checkout)))


def tuning(release, out):
    kernels = shutil.copytree(HERE / "inputs/kernels", release.scratch / "kernels")
    outcomes = {}
    for name in release.python(HERE / "searches.py").split():
        for _ in ("search", "recall"):
            printed = release.python(HERE / "searches.py", name, cwd=kernels, cache=name)
        outcomes[name] = json.loads(printed)
        only_records = shutil.ignore_patterns("*.lock")
        shutil.copytree(release.scratch / name / "tuning", out / name, ignore=only_records)
    write_json(out / "recalled.json", {"python": sys.implementation.cache_tag, "by": outcomes})


def main(checkout):
    with tempfile.TemporaryDirectory() as scratch:
        release = Release(Path(checkout).resolve(), Path(scratch))
        for part in (face, tuning):
            out = HERE / "releases" / release.version / part.__name__
            if not out.exists():  # What a release has made is never made again.
                part(release, made := release.scratch / "made" / part.__name__)
                shutil.copytree(made, out)
                print(f"made {out}")


if __name__ == "__main__":
    main(*sys.argv[1:])
