"""The logarithmic axis of the page's own figures, which stretch to the screen's width."""

import math
from collections.abc import Iterable

_MOST_STEPS = 6
_MARGIN = 6  # Percent at each end, for half of a tick's label.


class Axis:
    """It takes in 1× and every ratio given, and ends on powers of two."""

    def __init__(self, ratios: Iterable[float]) -> None:
        powers = [math.log2(ratio) for ratio in ratios if 0 < ratio < math.inf]
        least, self._right = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
        self._step = math.ceil((self._right - least) / _MOST_STEPS)
        self._left = least - least % self._step  # So the side of the losses has a label too.

    @property
    def ticks(self) -> list[float]:
        return [2.0**power for power in range(self._left, self._right + 1, self._step)]

    def at(self, ratio: float) -> str:
        """As a share of the figure's width. Zero and infinity lie at its ends."""
        power = min(max(math.log2(ratio) if ratio > 0 else -math.inf, self._left), self._right)
        share = (power - self._left) / (self._right - self._left)
        return f"{_MARGIN + (100 - 2 * _MARGIN) * share:.2f}%"
