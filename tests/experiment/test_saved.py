"""What is saved is what was measured: operands, changed cases, published figures, folders."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kernellab as kl
from kernellab.experiment import Experiment, handle
from kernellab.kernels.conv.variants import Reproduction
from kernellab.kernels.shapes import shapes_of
from kernellab.measure.compare import _operands_of
from kernellab.results import folder
from kernellab.results.operands import Operand, operands_text
from tests.comparisons import comparison


def timed(operands=(), us=100):
    if isinstance(operands, BaseException):
        raise operands
    result = comparison({"a": 200, "b": us}, rounds=8)
    result.rows = {name: replace(row, operands=operands) for name, row in result.rows.items()}
    return result


@pytest.fixture
def no_device(monkeypatch, tmp_path):
    monkeypatch.setattr(handle, "compare", lambda *args, **options: timed(*args))
    monkeypatch.chdir(tmp_path)


def operands_of(case):
    return tuple(Operand(case.dtype, shape) for shape in shapes_of(case.inputs, 0))


def test_every_row_records_its_operands_whatever_its_status(tmp_path):
    def total(pieces, n, scale):
        return pieces[0] + pieces[1]

    variants = {"ok": total, "wrong": lambda p, n, scale: p[0], "failed": lambda *_, **__: 1 / 0}
    args = ([np.ones((2, 3), np.float16), np.ones((2, 3), np.float16), np.ones(5, np.int8)], 7)
    lab = Experiment("mine", out=tmp_path)
    lab.compare("case", variants, args, kwargs={"scale": np.ones(())}, reference=total, budget=0)
    lab.finish()
    rows = folder.read_experiment(tmp_path).results
    assert rows.status.tolist() == list(variants)
    assert set(rows.operands) == {"2 * float16 (2, 3) + int8 (5,) + float64 ()"}

    pd.read_csv(saved := tmp_path / "results.csv").drop(columns="operands").to_csv(saved)
    assert folder.read_experiment(tmp_path).results.operands.tolist() == [""] * 3


def test_a_tensors_type_has_its_plain_name():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, 3, dtype=torch.bfloat16)
    result = kl.compare({"a": torch.neg}, (x,), reference=None, budget=0)
    assert result.frame.operands.item() == "bfloat16 (2, 3)"


def test_thousands_of_shapes_are_given_as_ranges():
    operands = [Operand("float32", (16, 8 + n)) for n in range(10_000)] + [Operand("int8", (4,))]
    assert operands_text(operands) == "10000 * float32 (16, 8..10007) + int8 (4,)"


@pytest.mark.parametrize(
    ("name", "case", "use"),
    [("concat", "published", "claims"), ("elementwise", "outer", "merging")],
)
def test_a_changed_case_is_changed_in_every_use(name, case, use):
    lab = Experiment(name)
    before = lab.cases("peers")
    lab.cases(use)[case].inputs = "2 * (4, 4)"
    assert before[case].inputs == lab.cases("peers", [case])[case].inputs == "2 * (4, 4)"
    assert Experiment(name).cases(use)[case].inputs != "2 * (4, 4)"


CONCAT = ("concat", "claims", "published", ("before", "after"))
OUTER = ("elementwise", "division", "outer", ("outer before", "outer after"))
NOTE = "645.28 → 360 µs, GPU not named"


@pytest.mark.parametrize(
    ("which", "size", "changes", "note"),
    [
        (CONCAT, "full", {}, NOTE),
        (CONCAT, "quick", {}, f"{NOTE}, at full size"),
        (CONCAT, "quick", {"inputs": "(1,90,518400) + 4 * (1,32,518400)"}, NOTE),
        (CONCAT, "full", {"inputs": "(1, 90, 8100) + 4 * (1, 32, 8100)"}, ""),
        (CONCAT, "quick", {"inputs": "3 * (64, 1000)"}, ""),
        (CONCAT, "full", {"dtype": "float32"}, ""),
        (OUTER, "full", {}, "118.99 → 66.96 µs, GPU not known"),
        (OUTER, "full", {"function": "a*b"}, ""),
        (OUTER, "full", {"inputs": "(32, 12, 128, 128) + (32, 1, 128, 1)"}, ""),
    ],
)
def test_a_published_figure_stands_only_beside_its_case(no_device, which, size, changes, note):
    name, use, case_name, figures = which
    lab = Experiment(name, size=size, out="out")
    case = lab.cases(use)[case_name]
    lab.claim("b wins", lab.compare("x", operands_of(case)), "b", over="a", published=figures)
    vars(case).update(changes)
    lab.compare("x", operands_of(case))  # The claim's own cell is not run again.
    lab.finish()
    (claim,) = pd.read_csv("out/claims.csv", keep_default_na=False).itertuples()
    assert (claim.published_note, bool(claim.published)) == (note, bool(note))


@pytest.mark.parametrize(
    ("side", "filters", "dtype", "stands"),
    [
        (128, 32, "float16", True),
        (64, 32, "float16", False),
        (128, 16, "float16", False),
        (128, 32, "float32", False),
    ],
)
def test_the_published_convolution_is_known_in_its_own_layout(
    no_device, side, filters, dtype, stands
):
    lab = Experiment("conv", size="full")
    layer = Reproduction(lab.device, (1, 32, side, side), filters, dtype, "buffers")
    result = lab.compare("128²", _operands_of(layer.case))
    figures = ("summed stage convolution", "unrolled stage convolution")
    assert (
        "Adreno" in repr(lab.claim("b wins", result, "b", over="a", published=figures))
    ) == stands


def contents(path):
    return {each: each.read_bytes() for each in path.rglob("*") if each.is_file()}


@pytest.mark.parametrize("out", [None, "mine"])
def test_finishing_again_overwrites_nothing(no_device, tmp_path, out):
    lab, kept = Experiment("mine", out=out), {}
    for us in (100, 300, 500):
        lab.compare("case", (), us)
        lab.finish()
        assert contents(tmp_path).items() > kept.items()
        kept = contents(tmp_path)
    times = [pd.read_csv(path).median_us[1] for path in tmp_path.rglob("results.csv")]
    assert sorted(times) == pytest.approx([100, 300, 500], rel=0.01)


def test_under_the_runner_an_earlier_save_makes_way(no_device, tmp_path):
    folder.write_json((out := tmp_path / "run/mine") / folder.EXECUTION_FILE, {"error": ""})
    lab = Experiment("mine", out=out)
    for case in ("first", "second"):
        lab.plot("Times.", [lab.compare(case)])
        lab.finish()
    (now,), (before,) = folder.read_run(out.parent), folder.read_run(out / "earlier-runs/1")
    assert (set(before.results.case), set(now.results.case)) == ({"first"}, {"first", "second"})
    assert (before.path / before.record["figures"][0]["file"]).exists()


@pytest.mark.parametrize("is_retried", [False, True])
def test_a_program_that_catches_an_interrupt_is_partial(no_device, tmp_path, is_retried):
    lab = Experiment("mine", out=tmp_path)
    for case in ("one", "two"):
        lab.compare(case)
    with pytest.raises(KeyboardInterrupt):
        lab.compare("two", KeyboardInterrupt())
    if is_retried:
        lab.compare("two")
    lab.finish()
    stored = folder.read_experiment(tmp_path)
    assert stored.faults == ([] if is_retried else ["partial: the case 'two' was interrupted"])
    assert ("two" in set(stored.results.case)) == is_retried


def test_a_program_that_saves_on_its_way_out_is_partial(no_device, tmp_path):
    lab = Experiment("mine", out=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        try:
            raise KeyboardInterrupt
        finally:
            lab.finish()
    assert folder.read_experiment(tmp_path).partial == ["it was interrupted"]


def test_a_damaged_partial_key_is_named(no_device, tmp_path):
    Experiment("mine", out=tmp_path).finish()
    record = json.loads((path := tmp_path / folder.EXPERIMENT_FILE).read_bytes())
    path.write_text(json.dumps(record | {"partial": 3}))
    with pytest.raises(folder.FolderError, match="'partial' is not a list"):
        folder.read_experiment(tmp_path)
