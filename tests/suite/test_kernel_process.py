import json
import os
from dataclasses import replace

import nbformat

from kernellab.suite import run
from kernellab.suite.jobs import jobs_of
from kernellab.suite.probe import Probed
from tests.suite.commands import notebook

SEEN = """
import json, os, sys
seen = ['early' in sys.modules, 'early' in dir(), len(open('imports').read()), os.getcwd()]
json.dump(seen, open(out + '/seen.json', 'w'))
"""


def test_beside_a_gpu_all_kernels_import_before_the_first_notebook(device, tmp_path, monkeypatch):
    (tmp_path / "early.py").write_text("with open('imports', 'a') as file: file.write('x')")
    paths = [tmp_path / "one.ipynb", tmp_path / "two.ipynb"]
    for path in paths:
        content = nbformat.read(tmp_path / notebook(path, SEEN), 4)
        content.metadata["kernellab"] = {"preload": ["absent", "early"]}
        nbformat.write(content, path)
    info = replace(device.info, is_cpu=False)
    gpu = Probed("cuda:0", info, {})
    jobs = [job._replace(device=gpu) for job in jobs_of([*map(str, paths)], {})]
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    run.run(run.unfinished({tmp_path / "run": jobs}, 60))
    for name in ("one", "two"):
        seen = json.loads((tmp_path / "run" / name / "seen.json").read_text())
        assert seen == [True, False, 2, str(tmp_path)]
