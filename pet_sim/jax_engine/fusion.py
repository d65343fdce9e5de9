"""Telling XLA which results to compute once.

On a CPU, XLA makes one loop for each result and repeats in it all the cheap arithmetic that leads
there, the whole cipher included. On a GPU it shares such work by itself.
"""

from typing import TypeVar

import jax

Arrays = TypeVar("Arrays")

COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner"}
"""Two passes of the CPU's compiler. The first would drop the barriers before they have had their
effect. The second would share loops of a microsecond among threads, which takes longer."""


def once(arrays: Arrays) -> Arrays:
    """The same arrays, stored and not recomputed by each of their users."""
    return jax.lax.optimization_barrier(arrays) if jax.default_backend() == "cpu" else arrays
