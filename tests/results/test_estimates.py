import numpy as np
import pytest

from kernellab.results.estimates import CALL, DEVICE, Speedup, median_half_width, speedup, tick_of


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.011, 1.2, "faster"),
        (0.8, 0.989, "slower"),
        (0.992, 1.009, "same"),
        (1.002, 1.008, "same"),
        (1.005, 1.2, "inconclusive"),
        (0.98, 1.005, "inconclusive"),
        (0.9, 1.1, "inconclusive"),
    ],
)
def test_the_whole_interval_decides(low, high, verdict):
    assert Speedup((low + high) / 2, low, high, 0.01, DEVICE).verdict == verdict


def test_the_interval_covers_the_true_ratio_about_95_times_in_100():
    rng = np.random.default_rng(0)
    covered = 0
    for seed in range(200):
        ours, theirs = rng.lognormal(0, 0.1, (2, 30)) * [[100], [130]]
        found = speedup(ours, theirs, band=0.01, metric=DEVICE, seed=seed)
        covered += found.low <= 1.3 <= found.high
    assert 182 <= covered <= 198


def test_a_sweep_of_equal_variants_finds_a_winner_only_without_the_correction():
    default, *others = np.random.default_rng(0).lognormal(0, 0.1, (42, 40))

    def false_alarms(among):
        found = (speedup(o, default, band=0, metric=DEVICE, seed=0, among=among) for o in others)
        return sum(each.verdict != "inconclusive" for each in found)

    assert false_alarms(1) > 0 == false_alarms(41)


def test_drift_that_both_sides_share_cancels():
    drift = np.linspace(100, 200, 31)
    found = speedup(drift, drift * 1.03, band=0.01, metric=DEVICE, seed=0)
    assert (found.low, found.high) == pytest.approx((1.03, 1.03))


def test_call_time_has_a_cpus_band():
    assert speedup([100] * 9, [103] * 9, band=0.01, metric=CALL, seed=0).verdict == "same"


def test_the_half_width_from_ranks():
    assert median_half_width(list(range(950, 1051))) == pytest.approx(0.01)


def test_readings_that_never_vary_are_as_uncertain_as_the_timers_tick():
    tick = tick_of([3.2, 3.264, 3.232, 3.232, 6.4])
    found = speedup([3.2] * 20, [3.232] * 20, band=0.005, metric=DEVICE, seed=0, tick=tick)
    assert tick == pytest.approx(0.032)
    assert (found.low, found.high) == pytest.approx((1.0029, 1.0171), abs=1e-4)
    assert found.verdict == "inconclusive"
