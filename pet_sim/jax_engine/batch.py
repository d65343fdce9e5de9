"""One batch of decays on the device: a queue of photons, lanes that track them, a log of hits."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pet_sim.events import SOURCE_COLUMNS
from pet_sim.jax_engine.detector import surroundings
from pet_sim.jax_engine.fusion import COMPILER_OPTIONS, once
from pet_sim.jax_engine.lookup import read
from pet_sim.jax_engine.scene import Scene
from pet_sim.jax_engine.tracking import Photons, emit, newborn, step
from pet_sim.jax_engine.vectors import Triple
from pet_sim.units import LIGHT_MM_PER_PS


class Sizes(NamedTuple):
    """The shapes of a compiled batch. They set its speed and memory, and never its hits."""

    lanes: int
    decays: int
    hits: int


class _Loop(NamedTuple):
    photons: Photons
    number: Array
    """Each lane's place in the queue; past its end when the lane is idle."""
    deposits: Array
    """How many hits each lane's photon has left so far."""
    taken: Array
    log: Array
    logged: Array


@partial(jax.jit, static_argnames="sizes", compiler_options=COMPILER_OPTIONS)
def track(
    scene: Scene, key: Array, first: Array, decays: Array, sizes: Sizes
) -> tuple[dict[str, Array], Array]:
    """The hit columns of `decays` decays from number `first` on, and how many rows are filled.

    Events are numbered from zero. A count above `sizes.hits` means that the rows are unusable.
    """
    origin, point, directions = emit(scene, key, first + jnp.arange(sizes.decays))
    around = surroundings(scene.detector, point)
    pairs = [_rows(*point, *direction, *around) for direction in directions]
    queue = jnp.stack(pairs, axis=1).reshape(2 * sizes.decays, -1)

    def born(number: Array) -> Photons:
        *ray, entry, clear_mm = read(queue, jnp.minimum(number, len(queue) - 1)).T
        x, y, z, u, v, w = map(_float, ray)
        return newborn((x, y, z), (u, v, w), entry, _float(clear_mm))

    def advance(loop: _Loop) -> _Loop:
        photons, outcome = step(scene, key, 2 * first + loop.number, loop.photons)
        busy = loop.number < 2 * decays
        hit, ended = busy & (outcome.deposit_kev > 0), busy & outcome.ended
        hits, ends = jnp.cumsum(hit), jnp.cumsum(ended)
        record = _rows(
            loop.number,
            loop.deposits << 16 | photons.compton << 8 | photons.rayleigh,
            outcome.crystal,
            outcome.deposit_kev,
            photons.path_mm,
            *photons.position_mm,
        )
        rows = jnp.where(hit, loop.logged + hits - 1, sizes.hits)
        number = jnp.where(ended, loop.taken + ends - 1, loop.number)
        return _Loop(
            jax.tree.map(partial(jnp.where, ended), born(number), photons),
            number,
            jnp.where(ended, 0, loop.deposits + hit),
            loop.taken + ends[-1],
            loop.log.at[rows].set(record, mode="drop", wrap_negative_indices=False),
            loop.logged + hits[-1],
        )

    lanes = jnp.arange(sizes.lanes)
    log = jnp.zeros((sizes.hits, 8), jnp.int32)
    start = _Loop(born(lanes), lanes, 0 * lanes, jnp.int32(sizes.lanes), log, jnp.int32(0))
    # Each photon that ends takes one more place, so this counts the ended ones.
    end = jax.lax.while_loop(lambda loop: loop.taken - sizes.lanes < 2 * decays, advance, start)
    return _columns(end.log, end.logged, origin), end.logged


def _columns(log: Array, logged: Array, origin_mm: Triple) -> dict[str, Array]:
    """The log in order of photon and time. Each hit knows its rank, so nothing is sorted."""
    rows, photons = jnp.arange(len(log)), 2 * len(origin_mm[0])
    number, rank = jnp.where(rows < logged, log[:, 0], photons), log[:, 1] >> 16
    counts = jnp.zeros(photons, jnp.int32).at[number].add(1, mode="drop")
    place = jnp.where(rows < logged, read(jnp.cumsum(counts) - counts, log[:, 0]) + rank, len(log))
    order = jnp.zeros_like(rows).at[place].set(rows, mode="drop")
    number, tally, crystal, *floats = read(log, order).T
    energy_kev, path_mm, x, y, z = map(_float, floats)
    return {
        "event": number >> 1,
        "photon": (number & 1).astype(jnp.int8),
        "crystal": crystal,
        "energy_kev": energy_kev,
        "flight_ps": path_mm / LIGHT_MM_PER_PS,
        "x_mm": x,
        "y_mm": y,
        "z_mm": z,
        "compton": (tally >> 8).astype(jnp.uint8),
        "rayleigh": tally.astype(jnp.uint8),
        **{n: read(axis, number >> 1) for n, axis in zip(SOURCE_COLUMNS, origin_mm, strict=True)},
    }


def _rows(*columns: Any) -> Array:
    """(N, columns) int32 with each column's bits, so that moving a record is one copy."""
    return jnp.stack(
        [jax.lax.bitcast_convert_type(each, jnp.int32) for each in once(columns)], axis=1
    )


def _float(bits: Array) -> Array:
    return jax.lax.bitcast_convert_type(bits, jnp.float32)
