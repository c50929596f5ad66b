"""What was measured, and the ratios to a manual build that follow from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchkiln.benchmark.extensions import ColdExtension
from torchkiln.benchmark.rebuilds import Rebuild
from torchkiln.benchmark.timing import Figure, Sample


@dataclass(frozen=True)
class Ratio:
    case: str
    target: float
    manual: Callable[[Sample], float]
    ours: Callable[[Sample], float]
    needs_ten: bool = False

    def of(self, sample: Sample) -> float:
        return self.manual(sample) / self.ours(sample)


@dataclass
class Measurements:
    """None for what was not asked for. Times are CPU seconds."""

    archs: int = 1
    recorded: dict[str, float] | None = None  # torch's stages, if its own build was a whole cold run
    startup: dict[str, float] | None = None
    sample: Sample | None = None
    extensions: list[ColdExtension] | None = None
    warm: Rebuild | None = None
    second_python: Rebuild | None = None

    def ratios(self) -> Iterator[Ratio]:
        manual, ours, warm, second = self._cold("manual"), self._cold("ours"), self.warm, self.second_python
        if self.archs > 1:
            yield Ratio(f"Cold, {self.archs} architectures", 1.8, manual, ours)
        else:
            yield Ratio("Cold, one card", 2, manual, ours)
        if ten := len(self.sample.ten_archs) if self.sample else 0:
            manual_ten = self._cold("manual_ten")
            yield Ratio(f"Cold, one card against {ten}", 5, manual_ten, ours, needs_ten=True)
            yield Ratio(f"Cold, {ten} architectures", 1.8, manual_ten, self._cold("ours_ten"), needs_ten=True)
        if warm:
            yield Ratio("Warm, in another folder", 25, manual, lambda _: warm.seconds)
        if second:
            yield Ratio("A second Python", 20, manual, lambda _: second.seconds)

    def _cold(self, figure: Figure) -> Callable[[Sample], float]:
        """A whole cold build. A manual one is neither repaired nor verified."""
        stages = self.recorded or (self.warm.stages if self.warm else {})
        checks = sum(stages.get(name, 0) for name in ("repair", "verify")) if "ours" in figure else 0

        def seconds(sample: Sample) -> float:
            rest = self._around_compiles(sample)
            # The recorded run gives the level, and the sample only the ratio between its pairs.
            scale = (self.recorded["wheel"] - rest) / sample.total("ours") if self.recorded else 1
            return rest + scale * sample.total(figure) + checks

        return seconds

    def _around_compiles(self, sample: Sample) -> float:
        """Configuring, generating code, linking and packing, which both sides do."""
        whole = self.recorded["wheel"] if self.recorded else None
        if self.warm and (whole is None or self.warm.stages["wheel"] < whole):
            return max(0, self.warm.stages["wheel"] - sample.total("hit"))
        return max(0, whole - sample.total("ours")) if whole else 0
