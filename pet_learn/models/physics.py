"""The default model: class probabilities from what physics says of an event and of its scan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from pet_learn.batching import in_batches
from pet_learn.first_pass import FirstPass, timing_sigma_mm
from pet_learn.models.dense import Dense, check_widths
from pet_learn.recipe import Features, Fitted, Recipe
from pet_learn.scan import Scan
from pet_recon import line_integrals, tof_offset_mm, tof_points_mm
from pet_sim.events import KIND_NAMES, Kind, Table

if TYPE_CHECKING:
    from optuna import Trial

_FLOOR = 0.01
"""Added to a first-pass image before its logarithm is taken."""
_WILDEST = 6.0
"""Standardised features are clipped to this, so that the network never extrapolates far."""


@dataclass(frozen=True, kw_only=True)
class Physics(Recipe):
    name: ClassVar[str] = "physics"
    inference_batch: ClassVar[int] = 8192
    adapts_to_extras: ClassVar[bool] = True

    widths: tuple[int, ...] = (64, 64)
    learning_rate: float = 0.005
    l2: float = 1e-5
    batch_size: int = 512
    epochs: int = 12
    patience: int = 8
    beyond_cut: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_widths(self.widths)

    def features(self, scan: Scan) -> Callable[[Table], Features]:
        describe = partial(event_features, FirstPass.of(scan), timing_sigma_mm(scan))
        return partial(in_batches, describe, self.inference_batch)

    def inputs(self, fitted: Fitted, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        scaled = super().inputs(fitted, features)
        odds = features[:, -1] - fitted["mean"][-1]
        return jnp.clip(scaled[:, :-1], -_WILDEST, _WILDEST), odds

    def network(self, fitted: Fitted, rngs: nnx.Rngs) -> nnx.Module:
        return _Network(Dense((len(fitted["mean"]) - 1, *self.widths, len(KIND_NAMES)), rngs))

    def optimiser(self, steps: int) -> optax.GradientTransformation:
        rate = optax.warmup_cosine_decay_schedule(0.0, self.learning_rate, steps // 20, steps + 1)
        return optax.adam(rate)

    def suggest(self, trial: Trial) -> dict[str, Any]:
        depth = trial.suggest_int("depth", 1, 4)
        return {
            "widths": tuple(
                trial.suggest_int(f"width{n}", 16, 128, log=True) for n in range(depth)
            ),
            "learning_rate": trial.suggest_float("learning_rate", 3e-4, 3e-2, log=True),
            "l2": trial.suggest_float("l2", 1e-7, 1e-3, log=True),
        }


class _Network(nnx.Module):
    """The rate of randoms bypasses the layers and is added to their logit.

    That is Bayes' rule for a change of prior, and so holds at activities never seen in training.
    """

    def __init__(self, layers: Dense) -> None:
        self.layers = layers

    def __call__(self, inputs: tuple[jax.Array, jax.Array]) -> jax.Array:
        features, log_randoms = inputs
        is_random = jnp.arange(len(KIND_NAMES)) == Kind.RANDOM.value
        return self.layers(features) + log_randoms[:, None] * is_random


@partial(jax.jit, static_argnums=1)
def event_features(scene: FirstPass, sigma_mm: float, events: Table) -> jax.Array:
    low, high, start, end, offset = _ordered(events)
    v = scene.voxels
    along = end - start
    length = jnp.linalg.norm(along, axis=1).clip(1e-3)
    point = tof_points_mm(start, end, offset)
    cross = jnp.cross(start, along)

    def near(image, shift=0.0, s=sigma_mm):
        return line_integrals(image, v, start, end, offset + shift * sigma_mm, s)

    def log(x):
        return jnp.log(x.clip(0) + _FLOOR)

    sharp = v.spacing_mm[0] * 0.6
    wide = log(near(scene.wide, s=sharp))
    broad = log(near(scene.broad, s=sharp))
    inner = tof_points_mm(start, end, offset.clip(-length / 2, length / 2))
    first = line_integrals(scene.attenuation, v, start, inner)
    second = line_integrals(scene.attenuation, v, inner, end)
    columns = dict(
        low=low,
        high=high,
        offset=offset,
        length=length,
        miss=jnp.linalg.norm(cross, axis=1) / length,
        slope=jnp.abs(along[:, 2]) / length,
        radius=jnp.abs(cross[:, 2]) / jnp.hypot(along[:, 0], along[:, 1]).clip(1e-3),
        mu=first + second,
        logmu=jnp.log(first + second + 0.02),
        muside=first - second,
        mutof=jnp.log(near(scene.attenuation) + 1e-4),
        fine=log(near(scene.fine)) - wide,
        finepoint=log(near(scene.fine, s=sharp)) - wide,
        fineline=log(line_integrals(scene.fine, v, start, end) / 100) - wide,
        wideline=log(line_integrals(scene.wide, v, start, end) / 100) - wide,
        widetof=log(near(scene.wide)) - wide,
        toward=log(near(scene.wide, -1.5, sharp)) - wide,
        away=log(near(scene.wide, 1.5, sharp)) - wide,
        wide=wide,
        broad=broad - wide,
        randoms=jnp.log(near(scene.randoms, s=sharp) + scene.least_randoms) - wide,
    )
    global NAMES
    NAMES = list(columns)
    return jnp.stack(list(columns.values()), axis=1)


def _ordered(events: Table) -> tuple[jax.Array, ...]:
    """Both energies, both ends and the TOF offset, with the photon of less energy first."""
    swap = jnp.zeros(len(events["dt_ps"]), bool)
    # Later keys decide, and earlier ones break their ties.
    for key in ("z{}_mm", "y{}_mm", "x{}_mm", "energy{}_kev"):
        first, second = events[key.format(1)], events[key.format(2)]
        swap = jnp.where(first == second, swap, first > second)

    def pair(key: str) -> tuple[jax.Array, jax.Array]:
        first, second = events[key.format(1)], events[key.format(2)]
        return jnp.where(swap, second, first), jnp.where(swap, first, second)

    start, end = (
        jnp.stack(axes, axis=1) for axes in zip(*(pair(f"{a}{{}}_mm") for a in "xyz"), strict=True)
    )
    offset = tof_offset_mm(jnp.where(swap, -events["dt_ps"], events["dt_ps"]))
    return *pair("energy{}_kev"), start, end, offset
