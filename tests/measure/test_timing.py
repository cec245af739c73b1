"""That the clock reads what it should. Bounds are wide on a CPU, whose cores may be shared."""

import dataclasses
import itertools
import time

import ml_dtypes
import numpy as np
import pytest

import kernellab as kl
from kernellab.measure import calibration, ceilings, rounds, schedule, tools
from kernellab.measure.closeness import Closeness
from kernellab.measure.timer import timer_of
from kernellab.results.comparison import LAUNCH_CEILING


def empty_launch(device):
    tools.launch(device, "nothing", 1, np.uint32(0))


def measure(device, variants, **options):
    return kl.compare(variants, reference=None, device=device, **{"budget": 0.3, **options})


def test_a_spin_reads_the_time_that_the_host_sees(device):
    timer = timer_of(device)
    row = measure(device, {"spin": lambda: timer.hold(20_000)}).frame.iloc[0]
    assert row.metric == "device time"
    assert row.median_us == pytest.approx(row.call_us, rel=0.3 if device.info.is_cpu else 0.02)


def test_a_spin_on_the_gpus_own_clock_reads_that_time(device):
    if not device.id.startswith("cuda"):
        pytest.skip("only CUDA kernels can read a clock")
    result = measure(device, {"spin": calibration.spin(device, 500)})
    assert result.median("spin") - result.median(LAUNCH_CEILING) == pytest.approx(500, rel=0.01)


def test_the_flush_is_left_out(device):
    timer = timer_of(device)
    variants = {"empty": lambda: empty_launch(device), "flush": timer.flush}
    result = measure(device, variants, cache="cold")
    assert result.median("empty") < result.median("flush") / 4


def test_the_hosts_time_is_left_out(device):
    def dawdle():  # Some CPU runtimes' timers cannot see an empty launch.
        timer_of(device).hold(100)
        time.sleep(0.005)
        timer_of(device).hold(100)

    row = measure(device, {"dawdle": dawdle}, cache="warm").frame.iloc[0]
    assert (row.metric, row.note) == ("device time", "unchecked")
    assert row.median_us < 2500 < 5000 < row.call_us


def test_a_launch_that_the_timer_cannot_see_is_not_blamed_on_a_stream_alone(device, monkeypatch):
    monkeypatch.setattr(timer_of(device), "shows_no_launch", lambda device_us: True)
    row = measure(device, {"brief": lambda: timer_of(device).hold(100)}, budget=0).frame.iloc[0]
    assert row.metric == "call time"
    assert "too brief to time" in row.note


@pytest.mark.parametrize(("elsewhere_us", "metric"), [(0, "device time"), (1000, "call time")])
def test_a_host_that_wakes_slowly_is_told_from_another_stream(
    device, monkeypatch, elsewhere_us, metric
):
    if not device.id.startswith("cuda"):
        pytest.skip("only CUDA waits for every stream")
    import cupy

    synchronize, stream, last = device.synchronize, cupy.cuda.Stream(non_blocking=True), [0.0]

    def slow_after_a_rest():
        synchronize()
        now = time.perf_counter()
        while now - last[0] > 0.004 and time.perf_counter() < now + 200e-6:
            pass
        last[0] = time.perf_counter()

    def dawdle():
        time.sleep(0.005)
        empty_launch(device)
        if elsewhere_us:
            with stream:
                timer_of(device).hold(elsewhere_us)

    monkeypatch.setattr(device, "synchronize", slow_after_a_rest)
    assert measure(device, {"dawdle": dawdle}, cache="warm").frame.metric.item() == metric


@pytest.fixture
def delays_s(device, monkeypatch):
    """Any device then waits as CUDA does: for other processes always, for other streams once."""
    synchronize, delays = device.synchronize, {"processes": 0, "streams": 0}

    def wait_for_everything():
        synchronize()
        if seconds := delays["processes"] + delays["streams"]:
            time.sleep(seconds)
        delays["streams"] = 0

    measure(device, {"quiet": lambda: timer_of(device).hold(100)}, budget=0)
    info = dataclasses.replace(device.info, waits_for_all_streams=True)
    monkeypatch.setattr(device, "info", info)
    monkeypatch.setattr(device, "synchronize", wait_for_everything)
    return delays


@pytest.mark.parametrize(
    ("processes_s", "streams_s", "metric"),
    [(0.01, 0, "device time"), (0.01, 0.01, "call time"), (0, 0.01, "call time")],
)
def test_another_process_is_told_from_another_stream(
    device, delays_s, processes_s, streams_s, metric
):
    def work():
        timer_of(device).hold(100)
        delays_s["streams"] = streams_s

    delays_s["processes"] = processes_s
    assert measure(device, {"work": work}, budget=0).frame.metric.item() == metric


def test_a_variant_that_fails_after_the_rounds_costs_the_others_nothing(
    device, delays_s, monkeypatch
):
    run_rounds, outcomes = schedule.run_rounds, []

    def noted(*args, **options):
        outcomes.append(run_rounds(*args, **options))
        return outcomes[-1]

    def tires():
        if outcomes:
            raise RuntimeError("worn out")
        timer_of(device).hold(100)
        delays_s["streams"] = 0.01

    monkeypatch.setattr(schedule, "run_rounds", noted)
    variants = {"tires": tires, "lasts": lambda: timer_of(device).hold(100)}
    rows = measure(device, variants, budget=0).rows
    assert [row.status for row in rows.values()] == ["failed", "ok"]
    assert rows["tires"].reason == "RuntimeError: worn out"


def test_awkward_variants_get_a_labelled_time(device):
    small, large = np.ones(10, np.float32), np.ones(1 << 20, np.float32)
    variants = {
        "synchronises": lambda: (empty_launch(device), device.synchronize()),
        "downloads": lambda: kl.to_numpy(device.asarray(small)).sum().item(),
        "uploads a little": lambda: device.asarray(small),
        "uploads a lot": lambda: device.asarray(large),
        "launches 1000": lambda: [empty_launch(device) for _ in range(1000)],
        "launches 1": lambda: empty_launch(device),
        "spins": lambda: timer_of(device).hold(1000),
    }
    result = measure(device, variants, budget=0)
    rows = result.frame.set_index("variant")
    assert (rows.status == "ok").all()
    # Which calls wait depends on the runtime, but the label, the figure and the note must agree.
    by_call = rows.metric == "call time"
    assert (rows.median_us == rows.call_us).equals(by_call)
    assert (rows.note[by_call] != "unchecked").all()
    assert not rows.note[~by_call].str.contains("cannot be gated").any()
    assert rows.metric["spins"] == "device time"
    assert rows.metric[["synchronises", "downloads"]].tolist() == ["call time"] * 2
    assert "cannot be gated" in rows.note["synchronises"]
    assert result.speedup("launches 1", over="synchronises").metric == "call time"


def test_an_upload_whose_event_is_dropped_does_not_hang(device):
    if not device.id.startswith("opencl"):
        pytest.skip("dropping a PyOpenCL event waits with the GIL held")
    import pyopencl as cl

    host = np.ones(10, np.float32)
    target = device.asarray(host)

    def careless():
        cl.enqueue_copy(device.queue, target.data, host, is_blocking=False)

    assert measure(device, {"careless": careless}, budget=0).frame.status.item() == "ok"


def test_the_same_variant_first_and_last_after_idling(device):
    timer = timer_of(device)
    variants = dict.fromkeys(["first", "middle", "last"], lambda: timer.hold(1000))
    time.sleep(1)
    speedup = measure(device, variants, budget=3, cache="warm").speedup("last", over="first")
    assert speedup.verdict in (("same", "inconclusive") if device.info.is_cpu else ("same",))


@pytest.mark.parametrize(
    ("slowest_us", "stop"), [(100, "interval narrow enough"), (1000, "budget spent")]
)
def test_rounds_are_shuffled_and_recorded(device, monkeypatch, slowest_us, stop):
    order, sample, rng = [], rounds._sample, np.random.default_rng(0)
    monkeypatch.setattr(rounds, "_sample", lambda *a: sample(*a) and rng.uniform(100, slowest_us))
    variants = {name: lambda name=name: order.append(name) or np.zeros(1) for name in "abc"}
    result = measure(device, variants, budget=0, cache="warm")
    assert set(itertools.pairwise(order[9:])) >= {("a", "b"), ("b", "a"), ("c", "b")}
    assert result.samples.groupby("variant")["round"].nunique().tolist() == [8] * 5
    assert result.clocks["round"].tolist() == list(range(8))
    assert set(result.frame.stop) == {stop}
    assert set(result.frame.cache) == {"warm"}


def test_a_result_above_its_ceiling_is_flagged(device):
    row = measure(device, {"idle": lambda: empty_launch(device)}, nbytes=1 << 27).frame.iloc[0]
    assert row.ceiling == "copy"
    assert "measuring fault" in row.note


def test_a_given_peak_replaces_the_fma_rate(device):
    result = measure(device, {"idle": lambda: empty_launch(device)}, flops=1e12, peak_gflops=500)
    assert result.ceiling == ("peak rate", 2e6)


def test_the_fma_rate_binds_arithmetic(device):
    row = measure(device, {"idle": lambda: empty_launch(device)}, nbytes=64, flops=1e12).frame.iloc[
        0
    ]
    assert (row.ceiling, row.ceiling_us) == ("FMA rate", 1e12 / ceilings.fma_flops_per_us(device))


@pytest.mark.small
def test_the_harness_kernels(device):
    source, target = tools.scrambled(device, 1 << 14), device.put(np.zeros(1 << 12, np.uint32))
    assert len(set(device.get(source).tolist())) > 4000
    assert tools.which_differ(device, [(source, target), (source, source)]) == [True, False]
    tools.launch(device, "plain_copy", 1 << 10, target, source, np.uint64(1 << 10))
    np.testing.assert_array_equal(device.get(target), device.get(source))

    device.fill(target, 0)
    pointers = (*device.pointer(target), *device.pointer(source))
    device.kernel(tools.HARNESS, "stretch_copy")(
        4, 1, *pointers, np.uint64(1 << 10), np.uint32(300)
    )
    np.testing.assert_array_equal(device.get(target), device.get(source))

    sink = device.put(np.zeros(4, np.float32))
    empty_launch(device)
    tools.launch(device, "evict", source.nbytes // 64, source, np.uint32(0), sink)
    assert not device.get(sink).any()
    stretch_evict = device.kernel(tools.HARNESS, "stretch_evict")
    lines = device.get(source)[::16]
    for never in (0, np.bitwise_or.reduce(lines[248:])):  # The last thread's eight lines.
        stretch_evict(32, 1, *device.pointer(source), *np.uint32([1, never]), *device.pointer(sink))
        assert device.get(sink).view(np.uint32)[0] == never
    tools.launch(device, "hold", 1, np.uint32(1), sink)
    assert device.get(sink).view(np.uint32)[0] == 1664525
    multiply_add = device.kernel(ceilings.FMA, "multiply_add", LANES=1, CHAINS=2)
    multiply_add(1, 4, np.uint32(32), np.float32(1), np.float32(1), *device.pointer(sink))
    assert device.get(sink).tolist() == [65, 67, 69, 71]


@pytest.mark.small
def test_the_arithmetic_ceiling_does_not_time_an_emulated_fma(device):
    if "llvmpipe" not in device.name:
        pytest.skip("for Mesa, whose fma is in software and whose mad rounds twice")
    factor, term = np.float32(2**-13 - 1), np.float32(2**-13 + 1)
    sink = device.put(np.zeros(2, np.float32))
    multiply_add = device.kernel(ceilings.FMA, "multiply_add", LANES=1, CHAINS=1, REPEATS=1)
    multiply_add(1, 2, np.uint32(1), factor, term, *device.pointer(sink))
    assert device.get(sink)[1] == 2**-13  # Rounded once, it would be 2**-26 more.


@pytest.mark.small
@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32"])
@pytest.mark.parametrize(
    ("last", "found"),
    [(2, Closeness(0, 0)), (2.25, Closeness(0.25, 1)), (2.5, None), (np.nan, None), (np.inf, None)],
)
def test_closeness_is_judged_on_the_device(device, dtype, last, found):
    actual, expected = np.full(999, 2, dtype), np.full(999, 2.0)
    actual[-1] = last
    found = found if device.info.has_float64 else None  # Then the host judges.
    assert tools.largest_error(device, device.put(actual), device.put(expected), 0.1, 0.1) == found


@pytest.mark.small
@pytest.mark.parametrize("where", [0, 17, 98])
def test_one_differing_byte_is_found_at_any_alignment(device, where):
    one, other = device.put(np.zeros(100, np.uint8)), np.zeros(100, np.uint8)
    other[where + 1] = 1
    shifted = [
        view._replace(offset=view.offset + 1, shape=(99,)) for view in (one, device.put(other))
    ]
    assert tools.which_differ(device, [(one, device.put(other)), tuple(shifted)]) == [True, True]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"variants": [print]}, TypeError, "variants must be a dict"),
        ({"variants": {"f": 3}}, TypeError, r"variants\['f'\] must be a callable"),
        ({"args": np.zeros(3)}, TypeError, r"args=\(x,\)"),
        ({"cache": "hot"}, ValueError, "cache must be"),
        ({"nbytes": -1}, ValueError, "nbytes must be"),
        ({"call_every": 0}, ValueError, "call_every must be"),
        ({"call_every": 1.5}, ValueError, "call_every must be"),
        ({"seed": -1}, ValueError, "seed must be"),
        ({"budget": None}, ValueError, "budget must be"),
        ({"peak_gflops": "high"}, ValueError, "peak_gflops must be"),
        ({"reference": np.ones(3)}, TypeError, "reference must be a function of args, not ndarray"),
        ({"reference": lambda: None}, TypeError, "reference must return an array"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        kl.compare(**{"variants": {"f": print}, "reference": None, **arguments})
