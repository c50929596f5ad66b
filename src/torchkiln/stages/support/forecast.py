"""The time that a compile has left, from the work that it has done."""

import bisect
import math

_TRUST = 600  # the work, in seconds, at which the observed pace counts as much as the expected one
_MOST_CORRECTION = math.log(1.5)  # a larger gap is no noise: the cache is warm, or the machine is busy
_LONG_STEP = 300


class Forecast:
    """Work is in CPU seconds of the reference machine, and a pace in seconds of waiting for each of those."""

    def __init__(self, expected_pace: float, now: float) -> None:
        self._expected = expected_pace
        self._times, self._work = [now], [0.0]

    def add(self, work: float, now: float) -> None:
        self._times.append(now)
        self._work.append(self._work[-1] + work)

    @property
    def pace(self) -> float:
        """Without the first quarter of the time, so that an early run of cache hits is forgotten."""
        start = max(0, bisect.bisect(self._times, (3 * self._times[0] + self._times[-1]) / 4) - 1)
        seconds, work = self._times[-1] - self._times[start], self._work[-1] - self._work[start]
        if seconds <= 0 or work <= 0:
            return self._expected
        gap = math.log(self._expected * work / seconds)
        correction = max(-_MOST_CORRECTION, min(_MOST_CORRECTION, gap)) * _TRUST / (_TRUST + work)
        pace = seconds / work * math.exp(correction)
        # Until then, the wait is mostly for long steps that have yet to be counted.
        is_early = self._times[-1] - self._times[0] < _LONG_STEP
        return min(pace, self._expected * math.exp(_MOST_CORRECTION)) if is_early else pace
