"""The cases that are more than one plain product: batches, and layers with an epilogue."""

import re
from types import SimpleNamespace

import pytest

from kernellab.experiment import Experiment
from kernellab.kernels.elementwise import layers, lesson
from kernellab.kernels.gemm import lesson as gemm
from kernellab.measure.rounds import ELSEWHERE
from kernellab.results.data import bundled_cases
from kernellab.results.operands import Operand

SMALL = {
    "gelu(x@w+bias)": "(192, 64) + (64, 128) + (128,)",
    "tanh_gelu(x@w+bias)": "(192, 64) + (64, 128) + (128,)",
    "silu(x@w)*(x@v)": "(192, 64) + 2 * (64, 128)",
    "relu(conv2d(x,w,bias))": "(2, 64, 12, 12) + (64, 64, 3, 3) + (64,)",
}


def lab_with(text, device, tmp_path):
    (path := tmp_path / "cases.csv").write_text(text)
    return Experiment("gemm", device=device.id, out=tmp_path / "out", case_file=path)


def test_a_batch_is_measured_whole_and_names_no_other_case(device, tmp_path):
    lab = lab_with("m,n,k,layout,Batches\n8,24,16,TN,3\n8,24,16,TN,\n", device, tmp_path)
    results = gemm.Bench(lab).meet_peers(lab.cases("peers", batches=True))
    assert list(results) == ["8 24 16 float16 TN 3", "8 24 16 float16 TN"]
    batch, single = results.values()
    assert batch.conditions.flops == 3 * single.conditions.flops
    assert batch.row("ours").operands[1] == Operand("float16", (3, 16, 24))
    assert sum(row.status == "ok" for row in batch.rows.values()) == 3


def test_a_models_batch_size_changes_no_case(device, tmp_path, capsys):
    lab = lab_with("batch,m,n,k\n32,8,24,16\n", device, tmp_path)
    assert {name: c.batches for name, c in lab.cases("peers").items()} == {
        "8 24 16 float16 NN": "1"
    }
    assert "If 'batch' is meant as the column 'batches', rename it." in capsys.readouterr().out


def test_a_notebook_that_knows_of_no_batches_gets_none(device, tmp_path):
    lab = Experiment("gemm", device=device.id, out=tmp_path)
    assert {*lab.cases("peers", batches=True)} - {*lab.cases("peers")} == {"64 of 32×32×32"}
    with pytest.raises(ValueError, match="'qk' is a batch, which this notebook does not measure"):
        lab_with("case,m,n,k,batches\nqk,8,8,8,2\n", device, tmp_path).cases("peers")


@pytest.mark.parametrize(
    "full", bundled_cases("fusion", "full", "epilogues").values(), ids=lambda case: case.function
)
def test_every_way_to_run_a_layer_gives_its_answer(device, tmp_path, full):
    case = SimpleNamespace(function=full.function, dtype=full.dtype, inputs=SMALL[full.function])
    bench = lesson.Bench(Experiment("fusion", device=device.id, out=tmp_path), 0)
    rows = bench.layers({"small": case}, compiled=False)["small"].rows
    assert {*rows} <= {*layers.POLICIES, *lesson.LAYERS_PEERS}
    assert [rows[name].status for name in layers.POLICIES] == ["ok"] * 3
    assert {row.status for row in rows.values()} <= {"ok", "unavailable"}, rows
    # Other processes on the GPU lengthen a wait, as work on another stream would.
    assert {doubt for row in rows.values() for doubt in row.doubts} <= {ELSEWHERE}
    assert len(rows["an epilogue"].launches) < len(rows["a pass"].launches)
    assert re.fullmatch(r"(?s)INLINE \w+ apply_epilogue\(.*return .*}", bench.epilogue(case).text)


def test_a_layer_without_its_bias_is_wrong(device, tmp_path):
    case = SimpleNamespace(function="gelu(x@w+bias)", dtype="bfloat16")
    case.inputs = SMALL[case.function]
    args = layers.random_operands(device, case, 0)
    options = layers.meeting(device, case, args, compiled=False)
    fused, zeros = options["variants"]["kl.fuse"], device.empty((128,), "bfloat16")
    device.fill(zeros, 0)
    options["variants"] = {"no bias": lambda x, w, bias: fused(x, w, device.array(zeros))}
    result = Experiment("fusion", device=device.id, out=tmp_path).compare("small", **options)
    assert result.row("no bias").status == "wrong"
