"""Telling XLA which results to compute once.

On a CPU, XLA makes one loop for each result and repeats in it all the cheap arithmetic that leads
there, the whole cipher included. On a GPU it shares such work by itself.
"""

from typing import TypeVar

import jax

Arrays = TypeVar("Arrays")

KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
"""The `compiler_options` that `once` needs. This pass would drop its barrier too early."""
SHORT_LOOPS = {"xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner"}
"""The same for a kernel whose loops last a microsecond. Shared among threads they take longer."""


def once(arrays: Arrays) -> Arrays:
    """The same arrays, stored and not recomputed by each of their users."""
    return jax.lax.optimization_barrier(arrays) if jax.default_backend() == "cpu" else arrays
