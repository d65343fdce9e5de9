"""Telling XLA which results to compute once.

On a CPU, XLA makes one loop for each result and repeats in it all the cheap arithmetic that leads
there: left alone, it ran the cipher seventeen times a step. On a GPU it shares such work itself.
"""

from typing import TypeVar

import jax

Arrays = TypeVar("Arrays")

COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
"""That pass of the CPU's compiler would drop the barriers before they have had their effect."""


def once(arrays: Arrays) -> Arrays:
    """The same arrays, stored and not recomputed by each of their users."""
    return jax.lax.optimization_barrier(arrays) if jax.default_backend() == "cpu" else arrays
