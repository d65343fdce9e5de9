"""The figures of a run, from its counts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Rates:
    """The figures of T trues, S scatters and R randoms in a time. None where undefined."""

    true: float
    scatter: float
    random: float
    duration_s: float | None

    @property
    def scatter_fraction(self) -> float | None:
        return _ratio(self.scatter, self.true + self.scatter)

    @property
    def random_fraction(self) -> float | None:
        return _ratio(self.random, self.true + self.random)

    @property
    def necr_cps(self) -> float | None:
        prompts = self.true + self.scatter + self.random
        return _ratio(self.true**2 / prompts if prompts else 0.0, self.duration_s)


@dataclass(frozen=True)
class Summary:
    """None stands for what the run cannot tell."""

    decays: int | None = None
    singles: int | None = None
    prompts: int | None = None
    delayeds: int | None = None
    true: int | None = None
    phantom_scatter: int | None = None
    detector_scatter: int | None = None
    random: int | None = None
    duration_s: float | None = None

    @classmethod
    def of_shards(cls, counts: Iterable[Mapping[str, Any]], duration_s: float | None) -> Summary:
        counts = list(counts)

        def total(name: str) -> Any:
            values = [shard.get(name) for shard in counts]
            return None if None in values else sum(values)

        names = [name for name in asdict(cls()) if name != "duration_s"]
        return cls(**{name: total(name) for name in names}, duration_s=duration_s)

    @property
    def rates(self) -> Rates | None:
        if self.true is None or self.random is None or self.prompts is None:
            return None
        return Rates(
            self.true, self.prompts - self.true - self.random, self.random, self.duration_s
        )

    @property
    def sensitivity(self) -> float | None:
        """Trues a decay."""
        return _ratio(self.true, self.decays)

    @property
    def scatter_fraction(self) -> float | None:
        return self.rates.scatter_fraction if self.rates else None

    @property
    def random_fraction(self) -> float | None:
        return self.rates.random_fraction if self.rates else None

    @property
    def necr_cps(self) -> float | None:
        return self.rates.necr_cps if self.rates else None

    def to_table(self) -> dict[str, Any]:
        derived = ("sensitivity", "scatter_fraction", "random_fraction", "necr_cps")
        return asdict(self) | {name: getattr(self, name) for name in derived}

    def uncertainties(self) -> dict[str, float]:
        """One standard deviation of each figure that has one, from Poisson counts."""
        sigma = {
            name: math.sqrt(count)
            for name, count in asdict(self).items()
            if count is not None and name not in ("decays", "duration_s")
        }
        if (rates := self.rates) is None or not rates.true:
            return sigma
        t, s, r = rates.true, rates.scatter, rates.random
        sigma["scatter_fraction"] = math.sqrt(t * s / (t + s) ** 3)
        sigma["random_fraction"] = math.sqrt(t * r / (t + r) ** 3)
        if self.decays:
            sigma["sensitivity"] = math.sqrt(t) / self.decays
        if necr := rates.necr_cps:
            prompts = t + s + r
            sigma["necr_cps"] = necr * math.sqrt(
                t * (2 / t - 1 / prompts) ** 2 + (s + r) / prompts**2
            )
        return sigma


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None
