"""What the bundled notebooks are made of, and the pattern that they keep to."""

import ast
import re

import nbformat
import pytest

from kernellab._files import bundled
from kernellab.experiment import Experiment, handle
from kernellab.experiment.display import listing
from kernellab.experiment.size_sweep import curves_of, plot_curves, where_faster
from kernellab.experiment.standings import mean_standing
from kernellab.kernels.conv import lesson as conv
from kernellab.kernels.gemm import lesson as gemm
from kernellab.kernels.peer_libraries import unavailable
from kernellab.report.render import render_experiment
from kernellab.results.comparison import Row
from kernellab.results.plots import plot_speed_and_error
from kernellab.results.why import Launch
from tests.comparisons import comparison

LESSONS = ["gemm", "concat", "elementwise", "fusion", "softmax", "conv", "precision"]


def cells_of(name):
    return nbformat.read(bundled("notebooks") / f"{name}.ipynb", 4).cells


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_imports_one_module_of_its_own_and_sets_no_target(name):
    code = "\n".join(cell.source for cell in cells_of(name) if cell.cell_type == "code")
    (imported,) = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.ImportFrom))
    assert [alias.name for alias in imported.names] == ["lesson"]
    assert "kl.Kernel(" in code and "lab.plot_by_size(" in code
    assert not any(re.search(r"\b(floor|goal)\b", cell.source) for cell in cells_of(name))


@pytest.mark.parametrize("name", [*LESSONS, "calibration", "calls"])
def test_cells_are_short_but_for_the_readers_own(name):
    _parameters, _imports, *cells = (each for each in cells_of(name) if each.cell_type == "code")
    for cell in cells:
        lines = [line for line in cell.source.splitlines() if line]
        assert len(lines) <= 6 or cell.metadata.get("tags") == ["yours"], cell.source


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_replay_has_the_errors_of_the_published_kernel(device, tmp_path, dtype):
    lab = Experiment("conv", device=device.id, out=tmp_path)
    bench = conv.Bench(lab, "quick", 0)
    if not bench.opencl:
        pytest.skip("no OpenCL")
    layers = {"small": bench.layer(bench.case("(1, 16, 16, 16)", "(8, 16, 3, 3)"), dtype)}
    shared = {"small": {"blocking": (1, 1)}}
    results = bench.compare_forms(
        layers, shared, {("small", f): shared["small"] for f in conv.FORMS}
    )
    bench.replay(results, layers, shared)
    rows = results["small"].frame.set_index("variant").loc[["summed", "unrolled"]]
    assert list(rows["roundings"]) == [36, 144]
    assert list(rows["replayed_error"]) == pytest.approx(list(rows["rms_error"]), rel=0.2)


def test_only_traced_kernels_of_cublas_are_named(device, tmp_path, monkeypatch):
    traced, logged = Launch("gemm_128", 5.0, grid=(8, 1, 1)), Launch("cublasGemmEx")
    kinds = {"a": ("cublasGemmEx", traced), "b": ("cublasGemmEx", logged), "c": ("ours", traced)}
    result = comparison(dict.fromkeys(kinds, 100))
    for name, (kernels, launch) in kinds.items():
        result.rows[name] = Row(name, "ok", facts={"kernels": kernels}, launches=(launch,))
    monkeypatch.setattr(handle, "compare", lambda *args, **options: result)
    bench = gemm.Bench(Experiment("gemm", device=device.id, out=tmp_path))
    product = bench.product(gemm.random_data(8, 8, 8, 0), "float32")
    frame = bench.race("sweep", product, dict.fromkeys(kinds, gemm.rung("ours"))).frame
    assert list(frame["library_kernels"].fillna("")) == ["gemm_128 on a grid of (8, 1, 1)", "", ""]


def sweep(*times):
    return {
        size: comparison({"new": us, "old": 100}, noise=0)
        for size, us in zip("SML", times, strict=True)
    }


@pytest.mark.parametrize(
    ("times", "said"),
    [
        ((50, 50, 50), "faster at every size"),
        ((100, 50, 50), "faster from M up"),
        ((200, 100, 50), "faster from L up; slower at S"),
        ((50, 100, 50), "faster only at S and L"),
        ((200, 200, 200), "not shown to be faster at any size; slower at S to L"),
        ((100, 100, 200), "not shown to be faster at any size; slower at L"),
    ],
)
def test_where_a_claim_starts_to_hold(times, said):
    (curve,) = curves_of(sweep(*times), [("new", "old")], None).values()
    assert where_faster(curve, "SML") == said


def test_a_size_with_no_time_is_not_called_faster():
    (curve,) = curves_of(sweep(50, 50, 50), [("new", "old")], None).values()
    del curve["S"]
    assert where_faster(curve, "SML") == "faster at every size that was timed; not timed at S"


def test_long_names_of_sizes_are_slanted_so_that_they_do_not_collide():
    (speedup, *_) = curves_of(sweep(50, 50, 50), [("new", "old")], None)["new over old"].values()
    for count, slant in ((4, 0), (7, 30)):
        sizes = [f"{64 << i}×{128 << i}×{16 << i}" for i in range(7)][-count:]
        (axes,) = plot_curves({"a": dict.fromkeys(sizes, speedup)}, sizes, "size", "").axes
        assert {label.get_rotation() for label in axes.get_xticklabels()} == {slant}


def test_the_figure_leaves_a_gap_where_a_size_has_no_time():
    curves = curves_of(sweep(200, 100, 50), [("new", "old")], None)
    del curves["new over old"]["M"]
    (axes,) = plot_curves(curves, list("SML"), "size", "a device").axes
    (line,) = (each for each in axes.lines if each.get_label() == "new over old")
    assert list(line.get_xdata()) == [0, 2]
    assert list(line.get_ydata()) == pytest.approx([0.5, 2])


def test_every_type_has_a_mark_of_its_own_and_is_on_the_figure():
    errors = {f"type {i}": i * 1e-4 for i in range(9)}
    result = comparison({name: 100 + i for i, name in enumerate(errors)}, flops=10**9)
    figure = plot_speed_and_error(result, errors)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    marks = [line for line in axes.lines if line.get_label().startswith("type")]
    assert len({(mark.get_marker(), mark.get_color()) for mark in marks}) == len(errors)
    places = [mark.get_transform().transform(mark.get_xydata())[0] for mark in marks]
    assert all(axes.bbox.padded(1).contains(*place) for place in places)


def test_variants_that_cannot_run_are_explained_and_not_drawn(device, tmp_path):
    lab = Experiment("mine", device=device.id, out=tmp_path)
    result = lab.compare("S", dict.fromkeys("ab", unavailable("<no> library")), reference=None)
    why = lab.why(result, "a", over="b")
    assert why.text.splitlines() == [f"{name} is unavailable: <no> library" for name in "ab"]
    assert "&lt;no&gt;" in why.markup
    shown = lab.plot_by_size("By size.", {"S": result}, [("a", "b")], "size")
    assert shown.text == "a over b: not measurable on this device."


def test_a_notebook_names_the_cause_that_the_report_does(device, tmp_path, monkeypatch):
    facts = {"new": {"local_bytes": 96}, "old": {"local_bytes": 0}}
    made = (comparison({"new": us, "old": 100}, facts=facts) for us in (60, 200))
    monkeypatch.setattr(handle, "compare", lambda *args, **options: next(made))
    lab = Experiment("mine", device=device.id, out=tmp_path / "mine")
    won, lost = lab.compare("won"), lab.compare("lost")
    finding = lab.claim("New wins", [won, lost], "new", over="old", why=True)
    shown = [finding, lab.why(lost, "new", over="old"), lab.finish()]
    (section,) = render_experiment(tmp_path / "mine")
    (trial,) = section.findings[0].setbacks
    assert "0 B → 96 B" in trial.cause and "In “lost”, new takes" in finding.text
    assert [each.text.count(trial.cause) for each in shown] == [1, 1, 1]
    assert trial.cause not in lab.why(won, "new", over="old").text


def test_a_listing_runs_from_one_text_to_the_next(tmp_path):
    (path := tmp_path / "k.cl").write_text("}\n  if (a < b) {\n    c;\n  }\n}\n")
    assert listing(path, "if (", "}").text == "// k.cl, line 2\nif (a < b) {\n  c;\n}"
    assert listing(path, "c;").text == "// k.cl, line 3\nc;"
    assert "a &lt; b" in listing(path, "if (").markup
    with pytest.raises(ValueError, match="has no 'if' from line 3 on"):
        listing(path, "c;", "if")


def test_the_mean_standing_is_geometric_and_against_the_best_peer():
    results = [comparison({"ours": 100, "peer": us, "slow": 9000}, noise=0) for us in (50, 800)]
    (line,) = mean_standing(results, "ours", ()).to_dict("records")
    assert line == {"shapes": 2, "geometric mean": "2.000×"}
