"""The estimate of a whole build's compiles from a sample, and its error.

Within a stratum, files are drawn in proportion to their size, which is a guess at their time. A poor guess
widens the interval and biases nothing.
"""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

Figure = Literal["ours", "hit", "manual", "ours_ten", "manual_ten"]
FIRST_DRAWS = 3  # a stratum with no more files than this is timed whole
_Z90 = statistics.NormalDist().inv_cdf(0.95)


@dataclass(frozen=True)
class Timing:
    """One compile command's CPU seconds."""

    file: str
    size: float
    ours: float  # with an empty cache
    hit: float  # the same again
    manual: float
    ours_ten: float | None = None  # for ten architectures, which only some CUDA files are compiled for
    manual_ten: float | None = None


@dataclass(frozen=True)
class Stratum:
    files: int
    size: float
    timings: list[Timing]

    @property
    def is_whole(self) -> bool:
        return self.files <= FIRST_DRAWS

    def total(self, figure: Figure) -> float:
        if figure in ("ours", "hit", "manual"):
            return self._sum(figure, self.timings) / (1 if self.is_whole else len(self.timings))
        # The costly figure's ratio to the cheap one, which all have.
        cheap: Figure = "ours" if figure == "ours_ten" else "manual"
        having = [each for each in self.timings if getattr(each, figure) is not None]
        return self.total(cheap) * (self._sum(figure, having) / self._sum(cheap, having) if having else 1)

    def _sum(self, figure: Figure, timings: list[Timing]) -> float:
        return sum(float(getattr(t, figure)) * (1 if self.is_whole else self.size / t.size) for t in timings)


@dataclass(frozen=True)
class Sample:
    strata: dict[str, Stratum]
    ten_archs: list[str]  # empty if the build itself has several

    @property
    def draws(self) -> int:
        return sum(len(stratum.timings) for stratum in self.strata.values())

    def total(self, figure: Figure, language: str = "") -> float:
        return sum(each.total(figure) for name, each in self.strata.items() if name.startswith(language))

    def variances(self, ratio: Callable[["Sample"], float]) -> dict[str, float]:
        """What each stratum adds to the variance of the ratio's logarithm, by the jackknife."""
        found = {}
        for name, stratum in self.strata.items():
            if not stratum.is_whole:
                timings = stratum.timings
                rests = (
                    replace(stratum, timings=timings[:i] + timings[i + 1 :]) for i in range(len(timings))
                )
                logs = [math.log(ratio(replace(self, strata=self.strata | {name: rest}))) for rest in rests]
                found[name] = (len(logs) - 1) * statistics.pvariance(logs)
        return found

    def margin(self, ratio: Callable[["Sample"], float]) -> float:
        """The 90% interval is the ratio divided and multiplied by this."""
        variances = self.variances(ratio)
        if not (variance := sum(variances.values())):
            return 1
        # Student's t, by its series in Satterthwaite's degrees of freedom.
        freedom = variance**2 / sum(v**2 / (len(self.strata[n].timings) - 1) for n, v in variances.items())
        return math.exp((_Z90 + 1.52 / freedom + 1.42 / freedom**2 + 1 / freedom**3) * math.sqrt(variance))
