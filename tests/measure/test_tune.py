"""Candidates differ here by a planted wait."""

import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import kernellab as kl
from kernellab.devices import source
from kernellab.measure import rounds
from kernellab.measure.timer import timer_of

PLANTED = Path(__file__).with_name("planted.cl")
X = np.arange(1, 65, dtype=np.float32)
WAIT_US = 3000
pytestmark = pytest.mark.usefixtures("empty_cache")


class Doubler:
    """out = 2x, noting each setting that it is called with."""

    def __init__(self, device):
        self.device, self.calls = device, []

    def __call__(self, x, out, *, waits=0, more=0, fault="", threads=64):
        device, size = self.device, np.int32(x.size)
        self.calls.append((waits, more, fault, threads))
        if fault == "does not build":
            device.compile(source.Source("broken.cl", "oops"), "twice")
        if waits + more:
            timer_of(device).hold(WAIT_US * (waits + more))
        count = size // 2 if fault == "half" else size
        flags = map(np.int32, (0, count, fault == "spoils x", -1))
        pointers = (*device.pointer(device.view(x)), *device.pointer(device.view(out)))
        device.kernel(PLANTED, "twice")(1, threads, *pointers, size, *flags)


def tune(device, space, x=X, call=None, **options):
    call = call or Doubler(device)
    options = {"source": PLANTED, "reference": lambda x: 2 * x, "cache": "warm"} | options
    args = (device.asarray(x) if isinstance(x, np.ndarray) else x,)
    return kl.tune(call, space, args, **options), call.calls


def tune_without_noise(device, space, **options):
    """Each sample reads as its planted wait, since a shared CPU can double a real one."""
    call, sample = Doubler(device), rounds._sample

    def planted(*args):
        return sample(*args) and WAIT_US * (0.1 + sum(call.calls[-1][:2]))

    with mock.patch.object(rounds, "_sample", planted):
        return tune(device, space, call=call, **options)


def test_the_fastest_wins_and_clear_losers_get_few_runs(device):
    space = {"waits": [3, 1, 9, 5]}
    tuned, calls = tune_without_noise(device, space, where=lambda waits: waits != 5)
    assert tuned.best == {"waits": 1}
    assert tuned.frame[["waits", "status"]].values.tolist() == [
        [3, "ok"],
        [1, "ok"],
        [9, "dropped"],
    ]
    runs = [sum(call[0] == waits for call in calls) for waits in (1, 9, 5)]
    assert runs[0] > runs[1] > runs[2] == 0


def test_close_candidates_meet_in_a_final(device):
    tuned, calls = tune_without_noise(device, {"fault": ["", "none"], "waits": [2]})
    assert tuned.frame.final_us.notna().all()
    assert tuned.best["fault"] == tuned.frame.fault[tuned.frame.final_us.idxmin()]
    assert {call[2] for call in calls[-12:]} == {"", "none"}


def test_bad_candidates_are_recorded_and_the_data_is_untouched(device):
    x, faults = device.asarray(X), ["half", "does not build", "spoils x", ""]
    tuned, _ = tune(device, {"fault": faults, "threads": [2**20, 64]}, x)
    assert tuned.best == {"fault": "", "threads": 64}
    rows = tuned.frame.set_index(["fault", "threads"])
    for setting, status, words in (
        (("half", 64), "wrong", "32 never written"),
        (("does not build", 64), "failed", "broken.cl did not compile"),
        (("spoils x", 64), "wrong", "changed its input"),
        (("", 2**20), "unavailable", "a work-group of 1048576 is more than"),
    ):
        assert rows.status[setting] == status and words in rows.reason[setting]
    assert (kl.to_numpy(x) == X).all()


def test_a_kernel_that_works_in_place_is_applied_once(device):
    increment = kl.fuse(lambda x, by: x + by)

    def step(x, by):
        increment(x, by, out=x)

    x = device.asarray(np.zeros((9, 20), np.float32))[1:, ::-2]
    with kl.tuning():
        options = {"source": "", "reference": lambda x: x + 1, "in_place": 0}
        step(x, **kl.tune(step, {"by": [0, 1, 2]}, (x,), **options).best)
    assert (kl.to_numpy(x) == 1).all()


def test_stages_vary_their_own_names(device):
    space = {"waits": [6, 0, 12], "more": [3, 1, 9]}
    tuned, calls = tune_without_noise(device, space, stages=["waits", "more"])
    assert tuned.best == {"waits": 0, "more": 1}
    assert {call[:2] for call in calls} == {(6, 3), (0, 3), (12, 3), (0, 1), (0, 9)}


def test_a_larger_budget_goes_on_where_a_smaller_one_stopped(device):
    tuned, _ = tune(device, {"waits": [8, 1]}, budget=0)
    assert (tuned.best, tuned.frame.status.tolist()) == ({"waits": 8}, ["ok", "untried"])
    assert not tune(device, {"waits": [8, 1]}, budget=0)[1]
    tuned, calls = tune(device, {"waits": [8, 1]})
    assert (tuned.best, {call[0] for call in calls}) == ({"waits": 1}, {1})
    tuned, calls = tune(device, {"waits": [8, 1]}, budget=0)
    assert (tuned.best, calls) == ({"waits": 1}, [])


SPACE = {"waits": [0]}


def test_a_finished_search_runs_nothing_again(device):
    space, seen = {"fault": ["", "none", "half"]}, []
    options = {"reference": lambda x: seen.append(x) or 2 * x}
    first, _ = tune(device, space, **options)
    answers = len(seen)
    again, calls = tune(device, space, 3 * X, **options)
    assert (
        len(seen) == answers
        and not calls
        and again.best == first.best
        and again.frame.equals(first.frame)
    )
    assert tune(device, {"fault": [""]}, remember=False)[1]


def test_any_change_of_circumstance_starts_afresh(device, tmp_path, monkeypatch):
    kernel, header = tmp_path / "k.cl", tmp_path / "k.h"
    kernel.write_text('#include "elsewhere.h"\n#include "k.h"')

    def is_fresh(x=X, **options):
        return bool(tune(device, SPACE, x, **{"source": str(kernel)} | options)[1])

    for text in (b"// one", b"// two \xff", b'#include "k.cl"'):
        header.write_bytes(text)
        assert is_fresh() and not is_fresh()
    assert is_fresh(options=["-O1"]) and is_fresh(X[:32]) and is_fresh(X.reshape(8, 8))
    assert is_fresh(X.reshape(8, 8).T)
    assert is_fresh(X.view(np.int32), reference=lambda x: (2 * x.view("f")).view("i"))
    for field in ("driver", "name"):
        monkeypatch.setattr(device, "info", dataclasses.replace(device.info, **{field: "other"}))
        assert is_fresh()


def test_other_code_does_not_inherit_a_winner(device):
    def winner(call, factor=2):
        options = {"source": "", "reference": lambda x: factor * x, "cache": "warm"}
        return kl.tune(call, {"by": [1, 2]}, (X,), device=device, **options).best["by"]

    def times(more):
        return lambda x, by: more * by * x

    def through(inner):
        return lambda x, by: inner(x, by)

    assert [winner(times(1)), winner(times(2)), winner(times(2), factor=4)] == [2, 1, 2]
    assert [winner(through(times(more))) for more in (1, 2)] == [2, 1]
    fused = kl.fuse(lambda x, by: by * x), kl.fuse(lambda x, by: 2 * by * x)
    assert [winner(through(each)) for each in fused] == [2, 1]
    assert [winner(eval(f"lambda x, by: {more} * by * x")) for more in (1, 2)] == [2, 1]


def test_an_update_in_place_may_not_spoil_the_gaps_of_a_view(device):
    increment = kl.fuse(lambda x: x + 1)

    def step(x, ignores_strides):
        if ignores_strides:
            x = device.array(device.view(x)._replace(shape=(63,), strides=(4,)))
        increment(x, out=x)

    options = {"source": "", "reference": lambda x: x + 1, "in_place": 0, "cache": "warm"}
    tuned = kl.tune(step, {"ignores_strides": [True, False]}, (device.asarray(X)[::2],), **options)
    assert tuned.frame.status.tolist() == ["wrong", "ok"] and "between" in tuned.frame.reason[0]


@pytest.mark.parametrize("in_place", [None, 0])
def test_the_call_may_be_a_variant(device, in_place):
    def scale(x, by):
        assert isinstance(x, np.ndarray)
        return np.multiply(x, by, out=None if in_place is None else x)

    options = {"source": "", "reference": lambda x: 2 * x, "in_place": in_place, "cache": "warm"}
    tuned = kl.tune(kl.Variant(scale, host=True), {"by": [1, 2]}, (device.asarray(X),), **options)
    assert tuned.best == {"by": 2}


def without(field):
    def damage(content):
        record = json.loads(content)
        del (record if field in record else record["trials"]["waits=0"])[field]
        return json.dumps(record).encode()

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-20],
        lambda content: b"",
        lambda content: b"\xff\xfe\xfa" + content,
        lambda content: b"[]",
        lambda content: content.replace(b'"us": ', b'"us": -'),
        lambda content: content.replace(b'"starts": 1', b'"starts": 1e999'),
        *map(without, ("format", "best", "trials", "us", "status")),
    ],
)
def test_a_damaged_cache_is_a_warning(device, empty_cache, damage):
    tune(device, SPACE)
    (path,) = empty_cache.glob("*.json")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match="is damaged"):
        assert tune(device, SPACE)[1]
    assert not tune(device, SPACE)[1]


def test_a_cache_that_cannot_be_written_is_a_warning(device, empty_cache):
    empty_cache.write_text("a file in the way")
    with pytest.warns(UserWarning, match="cannot be remembered"):
        assert tune(device, SPACE)[0].best == {"waits": 0}


def test_a_search_in_which_nothing_works_is_an_error_and_is_forgotten(device):
    with pytest.raises(
        RuntimeError, match=r"none of the 1 candidates works(.|\n)*64 elements are wrong"
    ):
        tune(device, SPACE, reference=lambda x: 3 * x)
    with pytest.raises(ZeroDivisionError):
        tune(device, SPACE, reference=lambda x: 1 / 0)
    assert tune(device, SPACE)[0].best == {"waits": 0}


SCRIPT = """
import os, signal, sys
import numpy as np, kernellab as kl
from tests.measure.test_tune import Doubler, X
device, kernel, fatal = kl.device(), sys.argv[1], sys.argv[2]
def call(x, out, waits):
    print(waits, flush=True)
    if str(waits) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    Doubler(device)(x, out, waits=waits)
options = {"source": kernel, "reference": lambda x: 2 * x, "cache": "warm"}
tuned = kl.tune(call, {"waits": [40, 60, 1, 7]}, (device.asarray(X),), **options)
print(tuned.best, file=sys.stderr)
"""


@pytest.fixture
def searcher(device, tmp_path):
    (tmp_path / "search.py").write_text(SCRIPT)
    env = os.environ | {"KERNELLAB_CACHE": str(tmp_path), "KERNELLAB_DEVICE": device.id}
    env["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    command = [sys.executable, tmp_path / "search.py", shutil.copy(PLANTED, tmp_path)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return lambda fatal="": subprocess.Popen([*command, fatal], env=env, text=True, **pipes)


def tried(process, best=None):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == (0 if best else -signal.SIGKILL), errors
    assert not best or str({"waits": best}) in errors
    return set(map(int, output.split()))


def test_a_killed_search_resumes_and_an_edit_restarts_it(searcher, tmp_path):
    assert tried(searcher(fatal="1")) == {40, 60, 1}
    assert tried(searcher(), best=1) == {1, 7}
    with (tmp_path / PLANTED.name).open("a") as kernel:
        kernel.write("// edited\n")
    assert tried(searcher(), best=1) == {40, 60, 1, 7}


def test_a_candidate_that_keeps_ending_the_process_is_given_up(searcher):
    assert [tried(searcher(fatal="1")) for _ in range(2)] == [{40, 60, 1}, {1}]
    assert tried(searcher(fatal="1"), best=7) == {7}


def test_two_processes_share_one_search(searcher):
    both = [searcher(), searcher()]
    assert sorted(len(tried(process, best=1)) for process in both) == [0, 4]


@pytest.mark.parametrize(
    ("space", "options", "error", "words"),
    [
        ({}, {}, TypeError, "space must be a dict"),
        ({"waits": 3}, {}, TypeError, r"space\['waits'\] must be a list"),
        ({"status": [1]}, {}, ValueError, "cannot have the name 'status'"),
        ({"waits": range(10**6)}, {}, ValueError, "1,000,000 settings"),
        (SPACE, {"stages": ["wait"]}, ValueError, "stages has 'wait'"),
        (SPACE, {"where": lambda waits: False}, ValueError, "allows none"),
        (SPACE, {"reference": None}, TypeError, "reference is needed"),
        (SPACE, {"in_place": 1}, ValueError, "in_place must be"),
        (SPACE, {"in_place": False}, ValueError, "in_place must be"),
        (SPACE, {"reference": 2 * X}, TypeError, "reference must be a function of args"),
        (SPACE, {"call": "twice"}, TypeError, "call must be a function"),
        (SPACE, {"stages": "wait"}, ValueError, "stages has 'wait'"),
        (SPACE, {"budget": -1}, ValueError, "budget must be"),
        (SPACE, {"source": Path("missing.cl")}, FileNotFoundError, "missing.cl"),
        (SPACE, {"source": ["kernels/missing.cl"]}, FileNotFoundError, "missing.cl"),
        (SPACE, {"options": [object()]}, ValueError, "options has .* would not recognise"),
        ({"fault": [lambda: 0]}, {}, ValueError, r"space\['fault'\] has .* remember=False"),
    ],
)
def test_bad_input(device, space, options, error, words):
    with pytest.raises(error, match=words):
        tune(device, space, **options)
