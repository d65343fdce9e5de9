"""What a real scanner would know of a run. Features and cuts see this, and never the run."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from pet_sim.errors import InputError
from pet_sim.events import Table
from pet_sim.files import PathLike
from pet_sim.grid import Grid
from pet_sim.readout.settings import Digitiser
from pet_sim.runs.reader import Run, open_run
from pet_sim.scanners.scanner import Scanner

MEASURED = ("dt_ps", "x1_mm", "y1_mm", "z1_mm", "energy1_kev")
MEASURED += ("x2_mm", "y2_mm", "z2_mm", "energy2_kev")
"""The columns that features may use."""


class Scan:
    """A run less its truth: no classes, event numbers, origins, regions or activity map."""

    def __init__(self, run: Run | PathLike) -> None:
        self._run = open_run(run)
        self.name = str(self._run.path)

    @property
    def scanner(self) -> Scanner | None:
        return self._run.scanner

    @cached_property
    def digitiser(self) -> Digitiser | None:
        table = self._run.study.get("digitiser")
        return Digitiser(**table) if table else None

    @property
    def attenuation(self) -> Grid | None:
        """In 1/mm at 511 keV."""
        return self._run.attenuation

    def require_attenuation(self, purpose: str) -> Grid:
        if self.attenuation is None:
            raise InputError(
                f"{self.name} has no attenuation map, which {purpose} needs: "
                "save one in it as attenuation.nii.gz, in 1/mm"
            )
        return self.attenuation

    @property
    def protocol(self) -> str | None:
        """What kind of thing was scanned: the name of the phantom's builder."""
        return self._run.study.get("phantom", {}).get("recipe", {}).get("builder")

    @property
    def has_delayeds(self) -> bool:
        return "delayeds" in self._run.tables

    def batches(self, table: str = "coincidences") -> Iterator[Table]:
        """The `MEASURED` columns of the `coincidences` or the `delayeds`, a shard at a time."""
        return self._run.batches(table, MEASURED)


def measured(events: Table) -> Table:
    return {name: events[name] for name in MEASURED}
