"""Compare every element of a result with the reference, on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

_DEFAULT_EPSILONS = 8
_LOOSEST_DEFAULT = 2**-6  # Eight epsilons of an 8-bit float would let all zeros pass.
_CHUNK = 1 << 19
_GAP, _FEWEST_TYPICAL = 64, 8  # Among the few smallest of any values, such a gap may be chance.
_NARROW = 4
_NEAR_MISS, _WIDEST_NEAR_MISS = 64, 2**-4  # Times the tolerance, and of the value.


class Tolerance(NamedTuple):
    """Each element may be off by `atol + rtol * |expected|`. None takes the default."""

    rtol: float | None = None
    atol: float | None = None


class Closeness(NamedTuple):
    max_error: float = 0.0
    inexact: int = 0
    """How many elements differ from the reference at all."""
    fault: str = ""
    doubts: tuple[str, ...] = ()
    """For the row's note. Under `strict`, any makes the result wrong."""


def epsilon_of(dtype: np.dtype[Any]) -> float | None:
    """None for a type whose values are exact."""
    try:
        return float(ml_dtypes.finfo(dtype).eps)
    except (ValueError, TypeError):
        return None


def has_nan(values: NDArray[Any]) -> bool:
    if values.dtype == np.float16:  # NumPy's own test converts each element first.
        return bool(((values.view(np.uint16) & 0x7FFF) > 0x7C00).any())
    return bool(np.isnan(values).any())


def judge(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance, poison: int
) -> Closeness:
    shape, actual, expected = actual.shape, actual.reshape(-1), expected.reshape(-1)
    epsilon = epsilon_of(actual.dtype)
    max_error, inexact, hint = 0.0, 0, ""
    if epsilon is None and not any(tolerance):
        wrong = actual != expected
        if actual.dtype == bool:  # NumPy reads any byte but zero as True, poison included.
            wrong |= actual.view(np.uint8) > 1
    else:
        rtol, atol = resolved(tolerance, actual.dtype, lambda: expected)
        wrong = np.empty(actual.shape, bool)
        for part in _chunks(actual.size):
            wrong[part], found = _beyond(actual[part], expected[part], rtol, atol)
            max_error, inexact = max(max_error, found.max_error), inexact + found.inexact
        if wrong.any() and rtol and tolerance.atol is None:
            hint = _hint_for_near_miss(actual, expected, rtol, atol)
    if not wrong.any():
        return Closeness(max_error, inexact)

    first = int(wrong.argmax())
    where = tuple(int(index) for index in np.unravel_index(first, shape))
    fault = f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong"
    wrong_bytes = actual[wrong].view(np.uint8).reshape(-1, actual.itemsize)
    if unwritten := np.count_nonzero((wrong_bytes == poison).all(axis=1)):
        fault += f" ({unwritten:,} never written)"
    example = f"at {where}, {actual[first]} should be {expected[first]}"
    return Closeness(fault=f"{fault}; {example}{hint}")


def _chunks(size: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, size, _CHUNK)]


def _hint_for_near_miss(
    actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float
) -> str:
    times = min(_NEAR_MISS, _WIDEST_NEAR_MISS / rtol)
    wider = times * rtol, times * atol
    if any(_beyond(actual[part], expected[part], *wider)[0].any() for part in _chunks(actual.size)):
        return ""
    return (
        f". All narrowly miss rtol={rtol:.2g} and atol={atol:.2g}, as long sums in another order "
        "do; if that is the cause, pass a wider atol"
    )


def resolved(
    tolerance: Tolerance, dtype: np.dtype[Any], expected: Callable[[], NDArray[Any]]
) -> tuple[float, float]:
    """rtol and atol, with the defaults filled in."""
    rtol = _default_rtol(epsilon_of(dtype) or 0) if tolerance.rtol is None else tolerance.rtol
    if tolerance.atol is not None or not rtol:
        return rtol, tolerance.atol or 0.0
    # Near zero, a sum's rounding error is set by its terms, so by the result's typical size.
    return rtol, rtol * _typical_size(expected().reshape(-1))


def _default_rtol(epsilon: float) -> float:
    # Rounding alone costs half an epsilon.
    return min(_DEFAULT_EPSILONS * epsilon, max(_LOOSEST_DEFAULT, epsilon / 2))


def _widened(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.char in "gG":
        return values
    if values.dtype.kind in "iu" and values.itemsize == 8:  # float64 would drop the low bits.
        return values.astype(np.longdouble)
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _typical_size(expected: NDArray[Any]) -> float:
    # A median, so that a few huge values do not excuse errors in all the others.
    if expected.size > _CHUNK:  # At random, since a stride could land on one column.
        expected = expected[np.random.default_rng(0).integers(expected.size, size=_CHUNK // 4)]
    sizes = np.abs(_widened(expected))
    sizes = _without_fills(np.sort(sizes[np.isfinite(sizes) & (sizes > 0)]))
    return float(np.median(sizes)) if sizes.size else 0.0


def _without_fills(sizes: NDArray[Any]) -> NDArray[Any]:
    """A mask's fill, such as -1e9, may be most of an answer: a narrow cluster far above others."""
    is_gap = sizes[_FEWEST_TYPICAL:] / _GAP > sizes[_FEWEST_TYPICAL - 1 : -1]
    lowest, *higher = np.split(sizes, _FEWEST_TYPICAL + np.flatnonzero(is_gap))
    return np.concatenate([lowest, *(each for each in higher if each[-1] / _NARROW > each[0])])


def _beyond(
    actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float
) -> tuple[NDArray[np.bool_], Closeness]:
    got, wanted = _widened(actual), _widened(expected)
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(got - wanted)
        is_finite = np.isfinite(error)
        close = is_finite & (error <= atol + rtol * np.abs(wanted))
    is_exact = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    largest = float(error.max(initial=0.0, where=is_finite))
    return ~(close | is_exact), Closeness(largest, int(np.count_nonzero(~is_exact)))
