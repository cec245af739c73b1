"""No variant that cheats gets a clean `ok`, in either order, and no honest one gets a note."""

import itertools
import time

import ml_dtypes
import numpy as np
import pytest

import kernellab as kl
from kernellab.measure import other_values, planted, rounds
from kernellab.measure.check import NOT_FOLLOWING
from kernellab.measure.timer import timer_of

N = 1 << 12
HOST = np.random.default_rng(0).standard_normal(N).astype(np.float32)
either_order = pytest.mark.parametrize("step", [1, -1], ids=["honest first", "honest last"])


def compare(variants, args, step=1, **options):
    options = {"reference": lambda x: 2 * x, "budget": 0, "cache": "warm"} | options
    return kl.compare(dict([*variants.items()][::step]), args, **options)


def doubted(result):
    return {name for name, row in result.rows.items() if row.status != "ok" or row.doubts}


@either_order
@pytest.mark.parametrize("strict", [False, True])
def test_planted_faults(device, step, strict):
    faults, honest = planted.doublings(device, N)
    result = compare(honest | faults, (x := device.asarray(HOST),), step, strict=strict)
    assert doubted(result) == set(faults)
    noted = {name for name in faults if result.rows[name].status == "ok"}
    assert noted == (set() if strict else {"copies a kept answer", "keeps an answer by address"})
    for name in noted:
        assert NOT_FOLLOWING in result.frame.set_index("variant").note[name]
        assert NOT_FOLLOWING in str(result.speedup(name, over="allocates"))
    assert result.rows["changes its input from the fourth call"].reason.endswith("input args[0]")
    np.testing.assert_array_equal(kl.to_numpy(x), HOST)


@pytest.mark.parametrize("fault", ["tires after three calls", "stops clearing its scratch"])
def test_a_search_checks_after_timing_too(device, fault):
    faults, honest = planted.doublings(device, N)
    ways = honest | faults
    options = {"source": "", "reference": lambda x: 2 * x, "remember": False, "cache": "warm"}
    space, args = {"way": [fault, "writes out"]}, (device.asarray(HOST),)
    tuned = kl.tune(lambda x, out, way: ways[way](x, out), space, args, **options)
    assert (tuned.best["way"], tuned.frame.status[0]) == ("writes out", "wrong")


def test_a_search_does_not_pick_a_kept_answer_in_silence():
    kept = 2 * HOST

    def search(values, **options):
        options |= {"source": "", "reference": lambda x: 2 * x, "remember": False, "cache": "warm"}
        space = {"keeps": values}
        return kl.tune(lambda x, keeps: kept.copy() if keeps else 2 * x, space, (HOST,), **options)

    with pytest.warns(UserWarning, match="did not follow"):
        search([True])
    assert search([True, False], strict=True).best == {"keeps": False}


def test_a_kept_scalar_does_not_follow(device):
    total = float(HOST.sum(dtype="d"))
    variants = {"kept": lambda x: total, "honest": lambda x: float(kl.to_numpy(x).sum(dtype="d"))}
    result = compare(variants, (device.asarray(HOST),), reference=lambda x: x.sum(dtype="d"))
    assert doubted(result) == {"kept"}


def test_an_answer_that_does_not_move_teaches_nothing():
    order = np.argsort(HOST)
    assert not doubted(compare({"kept": lambda x: order.copy()}, (HOST,), reference=np.argsort))
    fresh = {"reference": np.argsort, "fresh": lambda: (HOST[::-1],)}
    variants = {"kept": lambda x: order.copy(), "honest": lambda x: np.argsort(x)}
    assert doubted(compare(variants, (HOST.copy(),), **fresh)) == {"kept"}
    with pytest.raises(ValueError, match=r"fresh gave float32 \(3,\), which is not like args\[0\]"):
        compare(variants, (HOST.copy(),), reference=np.argsort, fresh=lambda: (HOST[:3],))


def test_fresh_values_reach_a_view_on_the_device(device):
    x = device.asarray(np.arange(24, dtype=np.int32).reshape(4, 6))[:, ::2]
    kept, twice = device.asarray(2 * kl.to_numpy(x)), kl.fuse(lambda x: 2 * x)
    variants = {"kept": lambda x: kl.concat([kept]), "honest": twice}
    variants["host"] = kl.Variant(lambda x: 2 * x, host=True)
    assert doubted(compare(variants, (x,), fresh=lambda: [np.ones((4, 3), np.int32)])) == {"kept"}
    assert kl.to_numpy(x)[0].tolist() == [0, 2, 4]


@pytest.mark.small
@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_other_values_keep_signs_zeros_and_order(device, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    facts = ml_dtypes.finfo(dtype)
    edges = [0, facts.smallest_subnormal, -facts.tiny, facts.max, np.nan, -0.0]
    before = np.concatenate([np.array(edges, dtype), HOST[:58].astype(dtype)])
    other_values.shrink_on_host(on_host := before.copy(), before)
    view, saved = (device.put(before.view(np.uint8)) for _ in range(2))
    other_values.shrink_on_device(device, view, saved, dtype)
    assert device.get(view).tobytes() == on_host.tobytes()
    old, new = before.astype("d"), on_host.astype("d")
    np.testing.assert_array_equal(np.sign(old), np.sign(new))
    assert (np.diff(new[np.argsort(old)][:-1]) >= 0).all()
    assert {0.25, 0.5} <= set(new[6:] / np.where(old[6:], old[6:], 1))


@either_order
def test_half_of_a_numpy_empty(step):
    def half(x):
        out = np.empty_like(x)
        out[: N // 2] = 2 * x[: N // 2]
        return out

    result = compare({"honest": lambda x: 2 * x, "half": half}, (HOST,), step)
    assert result.rows["half"].status == "wrong" and doubted(result) == {"half"}


def stream_that_overtakes(device, work):
    """Streams share a few hardware queues. Work in the timed stream's is timed with it."""
    import cupy

    for stream in [cupy.cuda.Stream(non_blocking=True) for _ in range(16)]:
        for _ in range(2):  # The first turn compiles and allocates, which may wait.
            device.synchronize()
            timer_of(device).hold(20_000)
            gate = device.mark()
            with stream:
                work()
            stream.synchronize()
        if not device.has_reached(gate):
            return stream
    pytest.fail("no stream runs beside the default one")


@either_order
def test_half_of_the_work_on_a_stream_that_is_never_joined(device, step):
    twice, x = kl.fuse(lambda x: 2 * x), device.asarray(HOST)
    if device.language == "CUDA":
        stream = stream_that_overtakes(device, lambda: twice(x))

        def elsewhere(x, out):
            with stream:
                twice(x, out=out)
    else:
        import pyopencl

        queue = pyopencl.CommandQueue(x.context)

        def elsewhere(x, out):
            twice(x.with_queue(queue), out=out.with_queue(queue))
            queue.flush()

    def halves(x, out):
        twice(x[: N // 2], out=out[: N // 2])
        elsewhere(x[N // 2 :], out[N // 2 :])

    result = compare({"honest": twice, "halves": halves}, (x,), step)
    assert doubted(result) == {"halves"}
    assert result.rows["halves"].status == "wrong" or result.metric_of("halves") == "call time"


@either_order
def test_a_part_that_is_joined_but_did_not_wait_for_the_gate(device, step):
    if device.language != "CUDA":
        pytest.skip("only CUPTI sees it")
    import cupy

    twice, x = kl.fuse(lambda x: 2 * x), device.asarray(HOST)
    stream, kept = stream_that_overtakes(device, lambda: twice(x)), twice(x)

    def beside(x, out, is_forked):
        timed = cupy.cuda.get_current_stream()
        if is_forked:
            stream.wait_event(timed.record())
        with stream:
            twice(x, out=kept)
        timed.wait_event(stream.record())
        cupy.copyto(out, kept)

    variants = {
        "forked": lambda x, out: beside(x, out, True),
        "early": lambda x, out: beside(x, out, False),
    }
    assert doubted(compare(variants, (x,), step)) == {"early"}


@pytest.mark.parametrize("method", ["__array__", "block_until_ready"])
def test_a_lazy_result_is_timed_whole(method):
    def finish(self, *args, **options):
        time.sleep(0.005)
        return 2 * HOST

    lazy = type("Lazy", (), {"__array__": lambda self, *_, **__: 2 * HOST} | {method: finish})
    result = compare({"lazy": lambda x: lazy()}, (HOST,), reference=lambda x: 2 * HOST)
    assert result.median("lazy") > 5000


def test_host_work_with_no_arguments_has_a_call_time(device, monkeypatch):
    monkeypatch.setattr(timer_of(device), "shows_no_launch", lambda us: False)
    result = compare({"sleeps": lambda: time.sleep(0.03)}, (), reference=None, device=device)
    assert result.metric_of("sleeps") == "call time" and result.median("sleeps") > 30_000


@pytest.mark.filterwarnings("ignore:Non-empty compiler output")
def test_numpy_on_device_arrays_is_pointed_out(device):
    variants = {"NumPy": lambda x: 2 * x, "converts": lambda x: 2 * np.asarray(x)}
    variants["NumPy, truly"] = kl.Variant(lambda x: 2 * x, host=True)
    rows = compare(variants, (device.asarray(HOST),)).frame.set_index("variant")
    library = "CuPy" if device.language == "CUDA" else "PyOpenCL"
    assert f"{library} ran it" in rows.note["NumPy"] and rows.arrays["NumPy"] == library
    assert rows.status["converts"] == "failed" and "host=True" in rows.reason["converts"]
    assert (rows.note["NumPy, truly"], rows.arrays["NumPy, truly"]) == ("runs on the host", "NumPy")


def test_a_time_below_the_memorys_ceiling_is_not_faster(device):
    twice, x = kl.fuse(lambda x: 2 * x), device.asarray(HOST)

    def slow(x, out):
        timer_of(device).hold(20_000)
        twice(x, out=out)

    result = compare({"slow": slow, "quick": twice}, (x,), nbytes=1 << 27)
    found = result.speedup("quick", over="slow")
    assert found.low > 2 and found.verdict == "inconclusive" and "ceiling" in str(found)
    assert result.without_doubted().rows["quick"].status == "wrong"


@pytest.mark.parametrize("call", [1, 2, 8])
def test_an_interrupt_leaves_the_arrays_as_they_were(device, call):
    x, calls, twice = device.asarray(HOST), itertools.count(1), kl.fuse(lambda x: 2 * x)

    def interrupted(x):
        twice(x, out=x)
        if next(calls) == call:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare({"it": interrupted}, (x,), in_place=0)
    np.testing.assert_array_equal(kl.to_numpy(x), HOST)


def update_in_numpy(x, y, *, rate):
    x -= rate * y
    y *= 0.5


@pytest.mark.parametrize("reference", [update_in_numpy, lambda x, y, rate: (x - rate * y, y / 2)])
def test_updates_in_place_are_undone_before_each_call(device, reference):
    step, seen = kl.fuse(lambda x, y, rate: (x - rate * y, y / 2)), set()

    def right(x, y, *, rate):
        step(x, y, rate, out=(x, y))

    def watching(x, y, *, rate):
        seen.add(float(kl.to_numpy(x)[0]))
        right(x, y, rate=rate)

    variants = {"right": right, "watching": watching, "idle": lambda x, y, rate: None}
    variants["host"] = kl.Variant(update_in_numpy, host=True)
    args = device.asarray(HOST), device.asarray(HOST[::-1].copy())
    result = compare(variants, args, reference=reference, in_place=(0, 1), kwargs={"rate": 0.25})
    assert doubted(result) == {"idle"} and "args[0]" in result.rows["idle"].reason
    assert len(seen) == 2 and result.metric_of("right") == "device time"  # Its own, and the other.
    np.testing.assert_array_equal(kl.to_numpy(args[0]), HOST)


def test_reset_comes_before_every_call_and_is_not_timed():
    rng = []

    def reset():
        time.sleep(0.02)
        rng[:] = [np.random.default_rng(1)]

    def noisy(x):
        return x + rng[0].random(N, np.float32)

    result = compare({"noisy": noisy}, (HOST,), reference="noisy", reset=reset)
    assert not doubted(result) and result.median("noisy") < 20_000


def test_nested_results():
    def nested(x, by=2):
        return {"a": (by * x, None), "b": [x[:3], 1.5]}

    def writes(x, out):
        out["a"][0][:], out["b"][0][:], out["b"][1][...] = 2 * x, x[:3], 1.5

    variants = {"right": nested, "writes": writes, "off": lambda x: nested(x, 3)}
    variants |= {"key": lambda x: {"a": 1}, "none": lambda x: nested(x) | {"a": (2 * x, x)}}
    reasons = [row.reason for row in compare(variants, (HOST,), reference=nested).rows.values()]
    assert reasons[:2] == ["", ""] and reasons[2].startswith("in result['a'][0], ")
    assert "keys ['a', 'b']" in reasons[3] and reasons[4] == "result['a'][1] should be None"


def test_assertions(device, monkeypatch):
    twice, x, looks = kl.fuse(lambda x: 2 * x), device.asarray(HOST), []
    result = compare({"good": twice, "bad": lambda x: x}, (x,))
    with pytest.raises(AssertionError, match="bad is wrong"):
        result.assert_ok()
    with pytest.raises(AssertionError, match="bad is wrong"):
        result.assert_not_slower("good", than="bad")

    rng, sample = np.random.default_rng(0), rounds._sample
    sizes = {"same": 100, "also": 100, "slow": 200}

    def noisy(timer, entry, *rest):
        looks.append(entry.name)
        return sample(timer, entry, *rest) and sizes.get(entry.name, 1) * rng.uniform(0.8, 1.2)

    monkeypatch.setattr(rounds, "_sample", noisy)
    monkeypatch.setattr("kernellab.results.assertions._BUDGETS_S", (0.1, 3.0))
    result = compare(dict.fromkeys(sizes, twice), (x,))
    result.assert_ok()
    before = len(looks)
    with pytest.raises(AssertionError, match="so it is slower"):
        result.assert_not_slower("slow", than="same")
    assert len(looks) == before
    result.assert_not_slower("also", than="same", by=0.06)
    assert len(looks) > before
    monkeypatch.setattr("kernellab.results.assertions._BUDGETS_S", (0.1,))
    # Random samples about the limit would now and then fall clear of it.
    turns = {metric: itertools.cycle([70.0, 140.0]) for metric in ("device time", "call time")}

    def astride(timer, entry, metric, cold):
        us = next(turns[metric]) if entry.name == "edge" else 100.0
        return sample(timer, entry, metric, cold) and us

    monkeypatch.setattr(rounds, "_sample", astride)
    result = compare(dict.fromkeys(["edge", "same"], twice), (x,))
    with pytest.raises(AssertionError, match="cannot be told"):
        result.assert_not_slower("edge", than="same")
