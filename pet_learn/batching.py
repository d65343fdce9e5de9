"""Running a compiled function over any number of rows, on all cores, with one compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from pet_recon.batches import in_threads


def in_batches(function: Callable[..., Any], size: int, *arguments: Any) -> Any:
    """`function(*arguments)`, `size` rows at a time. Arguments and results are trees of arrays."""
    rows = len(jax.tree.leaves(arguments)[0])

    def result(start: int) -> Any:
        batch = jax.tree.map(lambda array: _padded(array[start : start + size], size), arguments)
        return function(*batch)

    results = in_threads(result, range(0, max(rows, 1), size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:rows], *results)


def _padded(array: NDArray[Any], size: int) -> NDArray[Any]:
    if len(array) == size:
        return array
    padded = np.zeros((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
