"""Reading a finished run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from pet_sim.acquisition import Acquisition
from pet_sim.errors import InputError
from pet_sim.events import Table, concatenate, length, take
from pet_sim.files import PathLike
from pet_sim.grid import Grid
from pet_sim.phantoms.phantom import Regions, Sphere
from pet_sim.runs.manifest import Manifest, shard_path
from pet_sim.runs.summary import Summary
from pet_sim.scanners.scanner import Scanner

TABLES = ("coincidences", "delayeds", "counters", "hits")
MAPS = ("activity", "attenuation", "regions")


class Run:
    """A finished run. Whatever it cannot tell, as an imported one may not, is None."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.manifest = Manifest.read(self.path)
        if not self.manifest.complete:
            raise InputError(
                f"{self.path} is unfinished ({len(self.manifest.shards)} shards are done): "
                "give the command that started it again"
            )
        for number, shard in self.manifest.shards.items():
            for table, expected in shard["files"].items():
                file = shard_path(self.path, table, number)
                if not file.is_file() or file.stat().st_size != expected["bytes"]:
                    self.content(table, number)

    def __repr__(self) -> str:
        return f"<Run {str(self.path)!r}: {self.summary().prompts:,} prompts>"

    @property
    def study(self) -> dict[str, Any]:
        return self.manifest.study

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @cached_property
    def scanner(self) -> Scanner | None:
        return Scanner.from_tables(self.study) if "scanner" in self.study else None

    @property
    def acquisition(self) -> Acquisition | None:
        table = self.study.get("acquisition", {})
        values = [table.get(each.name) for each in fields(Acquisition)]
        return None if None in values else Acquisition(*values)

    @cached_property
    def attenuation(self) -> Grid | None:
        """In 1/mm at 511 keV."""
        return self._map("attenuation")

    @cached_property
    def activity(self) -> Grid | None:
        """Truth: Bq/mL at the start of the acquisition."""
        return self._map("activity")

    @cached_property
    def regions(self) -> Regions | None:
        """Truth: the phantom's named tissues."""
        labels = self._map("regions")
        return Regions(labels, self.study["phantom"]["regions"]) if labels else None

    @property
    def spheres(self) -> tuple[Sphere, ...]:
        """Truth: the phantom's lesions and inserts."""
        return tuple(Sphere(**each) for each in self.study.get("phantom", {}).get("spheres", ()))

    def _map(self, name: str) -> Grid | None:
        path = map_path(self.path, name)
        return Grid.read(path) if path.exists() else None

    def summary(self) -> Summary:
        counts = (shard["counts"] for shard in self.manifest.shards.values())
        return Summary.of_shards(counts, self.study.get("acquisition", {}).get("duration_s"))

    @property
    def tables(self) -> tuple[str, ...]:
        """Which of `TABLES` it has."""
        return tuple(next(iter(self.manifest.shards.values()))["files"])

    def columns(self, table: str = "coincidences") -> list[str]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        content = self.content(table, min(self.manifest.shards))
        return pq.read_schema(pa.BufferReader(content)).names

    def content(self, table: str, number: int) -> bytes:
        """One shard's Parquet file, checked against the manifest."""
        from pet_sim.runs.shards import is_sound

        if table not in self.tables:
            raise InputError(f"{self.path} has no {table}, only {', '.join(self.tables)}")
        file = shard_path(self.path, table, number)
        content = file.read_bytes() if file.is_file() else b""
        if not is_sound(content, table, self.manifest.shards[number]):
            raise InputError(
                f"{file} is missing or damaged: give the command that made the run again, "
                "and it will redo only that shard"
            )
        return content

    def batches(
        self, table: str = "coincidences", columns: Sequence[str] | None = None
    ) -> Iterator[Table]:
        """One shard at a time, in order. `kind` holds `Kind` codes."""
        from pet_sim.runs.shards import decode

        if columns and (missing := sorted(set(columns) - set(self.columns(table)))):
            raise InputError(f"the {table} of {self.path} have no column {', '.join(missing)}")
        for number in sorted(self.manifest.shards):
            yield decode(self.content(table, number), columns)

    def read(
        self,
        table: str = "coincidences",
        columns: Sequence[str] | None = None,
        most: int | None = None,
    ) -> Table:
        """A whole table in memory, or its first `most` rows. `batches` streams it."""
        parts, rows = [], 0
        for batch in self.batches(table, columns):
            parts.append(batch)
            rows += length(batch)
            if most is not None and rows >= most:
                break
        return take(concatenate(parts), slice(most))


def open_run(run: Run | PathLike) -> Run:
    return run if isinstance(run, Run) else Run(run)


def map_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.nii.gz"
