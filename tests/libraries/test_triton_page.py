"""The page's examples, run as one test module."""

import re
from pathlib import Path

import pytest

from tests.suite.commands import python

PAGE = Path(__file__).parents[2] / "docs/triton.md"


def test_the_examples_run(device, tmp_path):
    code = "\n\n".join(re.findall(r"```py\n(.*?)```", PAGE.read_text(), re.DOTALL))
    compile(code, PAGE.name, "exec")
    pytest.importorskip("triton")
    if device.language != "CUDA":
        pytest.skip("for CUDA")
    (tmp_path / "test_page.py").write_text(code)
    plugin = ("-p", "kernellab.suite.pytest_plugin", "-s", "--kernellab-out", "new")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "KERNELLAB_DEVICE": device.id}
    done = python("-m", "pytest", *plugin, cwd=tmp_path, **env)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "Triton launches 1 kernel, rms_kernel" in done.stdout
    assert "Triton" in (tmp_path / "new/results.csv").read_text()
