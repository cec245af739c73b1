"""`python -m tests.promises.make CHECKOUT`: have the release there make its own fixtures."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.promises.run_folders import AWKWARD_RUN, OWN_RUN, outline

HERE = Path(__file__).resolve().parent


class Release:
    def __init__(self, checkout, scratch):
        self.checkout, self.scratch = checkout, scratch
        asked = "import kernellab as kl; print(kl.__version__, kl.__file__)"
        self.version, file = self.python("-c", asked).strip().split(maxsplit=1)
        if not Path(file).is_relative_to(checkout):
            sys.exit(f"{file} was imported, which is not in {checkout}")

    def python(self, *args, cwd=None, cache="cache", status=0):
        env = {"PYTHONPATH": str(self.checkout), "KERNELLAB_CACHE": str(self.scratch / cache)}
        options = {"cwd": cwd or self.scratch, "env": os.environ | env, "text": True}
        done = subprocess.run([sys.executable, *args], stdout=subprocess.PIPE, **options)
        if done.returncode != status:
            sys.exit(f"{done.args} exited with {done.returncode}\n{done.stdout}")
        return done.stdout

    def cli(self, *args, **options):
        return self.python("-m", "kernellab", *args, **options)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")


def face(release, out):
    out.mkdir(parents=True)
    write_json(out / "face.json", json.loads(release.python(HERE / "face.py", release.checkout)))


def examples(release, out):
    out.mkdir(parents=True)
    for page in (release.checkout / "README.md", *release.checkout.glob("docs/*.md")):
        if blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            (out / f"{page.stem}.py").write_text("\n".join(blocks), "utf-8")


def notebooks(release, out):
    shutil.copytree(release.checkout / "notebooks", out)
    release.cli("new", "mine", cwd=out)
    recorded = {}
    for path in sorted(out.glob("*.ipynb")):
        release.cli("run", path, "--out", run := release.scratch / path.stem)
        recorded[path.stem] = outline(run)
    write_json(out / "recorded.json", recorded)


def runs(release, out):
    home = shutil.copytree(HERE / "inputs/awkward", release.scratch / "home")
    release.cli("new", "mine", cwd=home)
    release.cli("run", *OWN_RUN, "--out", "own", cwd=home)
    release.cli("run", *AWKWARD_RUN, "--out", "awkward", cwd=home, status=1)
    # These are large, nothing reads them, and they name the machine's folders.
    unread = shutil.ignore_patterns("*.html", "notebook.ipynb")
    for name in ("own", "awkward"):
        shutil.copytree(home / name, out / name, ignore=unread)


def cases(release, out):
    out.mkdir(parents=True)
    files = sorted(HERE.glob("inputs/cases/*.csv"))
    printed = release.python(HERE / "case_files.py", *files)
    write_json(out / "understood.json", json.loads(printed))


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
        for part in (face, examples, notebooks, runs, cases, tuning):
            out = HERE / "releases" / release.version / part.__name__
            if not out.exists():  # What a release has made is never made again.
                part(release, made := release.scratch / "made" / part.__name__)
                shutil.copytree(made, out)
                print(f"made {out}")


if __name__ == "__main__":
    main(*sys.argv[1:])
