"""The JAX engine, as `pet_sim.engines.Engine` describes one."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.random import SeedSequence

from pet_sim.accelerator import enable_compilation_cache
from pet_sim.acquisition import Emission
from pet_sim.errors import InputError
from pet_sim.events import HIT_COLUMNS, Table
from pet_sim.jax_engine.batch import Sizes, track
from pet_sim.jax_engine.scene import Scene, build_scene
from pet_sim.phantoms.phantom import Phantom
from pet_sim.scanners.scanner import Scanner

CPU_SIZES = Sizes(lanes=1024, decays=2**17, hits=2**19)
ACCELERATOR_SIZES = Sizes(lanes=2**18, decays=2**22, hits=2**24)
DECAYS_A_SHARD = 5_000_000
DECAYS_A_KEY = 2**29


def shard_count(decays: int) -> int:
    return math.ceil(decays / DECAYS_A_SHARD) or 1


def local_workers(wanted: int | None) -> list[dict[str, str]]:
    return [{"PJRT_NPROC": "1"}] * (wanted or len(os.sched_getaffinity(0)))


def prepare(scanner: Scanner, phantom: Phantom, emission: Emission, **options: Any) -> "Tracker":
    if options:
        raise InputError(f"the jax engine has no option {', '.join(options)}: leave it out")
    enable_compilation_cache()
    sizes = CPU_SIZES if jax.default_backend() == "cpu" else ACCELERATOR_SIZES
    return Tracker(jax.device_put(build_scene(scanner, phantom, emission)), sizes)


@dataclass(frozen=True)
class Tracker:
    scene: Scene
    sizes: Sizes

    def __call__(self, decays: int, seed: SeedSequence) -> Iterator[Table]:
        keys = seed.generate_state(2 * (decays // DECAYS_A_KEY + 1)).reshape(-1, 2)
        done, most = 0, self.sizes.decays
        while True:
            block, first = divmod(done, DECAYS_A_KEY)
            count = min(most, decays - done, DECAYS_A_KEY - first)
            columns, rows = track(self.scene, keys[block], first, count, self.sizes)
            if (rows := int(rows)) > self.sizes.hits:
                most = count * self.sizes.hits // rows * 9 // 10
                continue
            hits = {
                name: np.asarray(columns[name])[:rows].astype(kind, copy=False)
                for name, kind in HIT_COLUMNS.items()
            }
            hits["event"] += done
            yield hits
            done += count
            if done == decays:
                return
