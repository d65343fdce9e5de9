"""The whole readout of one shard, from an engine's hits to its tables."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from pet_sim.events import Table, concatenate, empty_hits
from pet_sim.readout.electronics import Electronics
from pet_sim.readout.ordering import Chunk
from pet_sim.readout.pulses import Readout, whole_events
from pet_sim.readout.sorter import Sorter
from pet_sim.readout.timeline import TimeSlice
from pet_sim.scanners.scanner import Scanner


def read_out(
    hits: Iterable[Table], scanner: Scanner, time_slice: TimeSlice, seed: np.random.SeedSequence
) -> tuple[dict[str, Table], dict[str, float]]:
    """The tables `coincidences`, `delayeds` and `counters`, and the counts that go with them.

    `hits` are batches whose events are numbered from `time_slice.first_event`.
    """
    timeline_seed, electronics_seed = seed.spawn(2)
    decay_ps = time_slice.decay_times_ps(np.random.default_rng(timeline_seed))
    electronics, sorter = Electronics(scanner, electronics_seed), Sorter(scanner)
    pulses = _timed_pulses(hits, Readout(scanner), decay_ps, time_slice.first_event)
    prompts, delayeds = zip(*sorter.coincidences(electronics.singles(pulses)), strict=True)
    counters = electronics.counters()
    tables = {
        "coincidences": concatenate(prompts),
        "delayeds": concatenate(delayeds),
        "counters": counters,
    }
    return tables, {
        "decays": time_slice.decays,
        "singles": int(counters["singles"].sum()),
        "windows": sorter.windows,
        "lone_windows": sorter.lone_windows,
        "start_s": time_slice.start_s,
        "end_s": time_slice.end_s,
    }


def _timed_pulses(
    batches: Iterable[Table], readout: Readout, decay_ps: NDArray[np.int64], first_event: int
) -> Iterator[Chunk]:
    def timed(hits: Table) -> Chunk:
        pulses = readout(hits)
        del pulses["first_hit"]
        born_ps = decay_ps.take(pulses["event"] - first_event)
        pulses["time_ps"] = born_ps + np.rint(pulses.pop("flight_ps")).astype(np.int64)
        return Chunk(pulses, int(born_ps[-1]) if len(born_ps) else 0)

    pieces = (piece for batch in batches for piece in whole_events(batch) if len(piece["event"]))
    # A shard in which nothing was hit still has tables, with their columns.
    yield timed(next(pieces, None) or empty_hits())
    yield from map(timed, pieces)
