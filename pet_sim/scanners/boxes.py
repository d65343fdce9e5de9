"""Boxes in any orientation, and which of them overlap."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOUCHING_MM = 1e-6
"""Boxes that share no more than this depth touch, and do not overlap."""

_UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class Boxes:
    centres_mm: NDArray[np.float64]
    """(N, 3)."""
    rotations: NDArray[np.float64]
    """(N, 3, 3); the columns are each box's own axes."""
    sizes_mm: NDArray[np.float64]
    """(N, 3), along those axes."""

    def __len__(self) -> int:
        return len(self.centres_mm)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Boxes:
        return Boxes(self.centres_mm[rows], self.rotations[rows], self.sizes_mm[rows])

    @classmethod
    def joined(cls, parts: Sequence[Boxes]) -> Boxes:
        return cls(
            np.concatenate([part.centres_mm for part in parts]),
            np.concatenate([part.rotations for part in parts]),
            np.concatenate([part.sizes_mm for part in parts]),
        )

    def corners_mm(self) -> NDArray[np.float64]:
        """(N, 8, 3)."""
        local = _UNIT_CORNERS * self.sizes_mm[:, None]
        return self.centres_mm[:, None] + local @ self.rotations.transpose(0, 2, 1)

    def overlaps(self, other: Boxes) -> NDArray[np.intp]:
        """(K, 2): each pair of a row here and a row of `other` that share some volume."""
        from scipy.spatial import KDTree

        reach = sum(np.linalg.norm(each.sizes_mm, axis=1).max() / 2 for each in (self, other))
        near = KDTree(self.centres_mm).sparse_distance_matrix(
            KDTree(other.centres_mm), reach, output_type="ndarray"
        )
        pairs = np.stack([near["i"], near["j"]], axis=1)
        chunks = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
        return np.concatenate([c[_intersect(self[c[:, 0]], other[c[:, 1]])] for c in chunks])


def _intersect(a: Boxes, b: Boxes) -> NDArray[np.bool_]:
    """Row by row, by the separating axis theorem: six face normals and nine edge products."""
    axes_a, axes_b = a.rotations.transpose(0, 2, 1), b.rotations.transpose(0, 2, 1)
    products = np.cross(axes_a[:, :, None], axes_b[:, None, :]).reshape(-1, 9, 3)
    axes = np.concatenate([axes_a, axes_b, products], axis=1)
    norms = np.linalg.norm(axes, axis=2)
    reach = sum(np.abs(axes @ each.rotations) @ each.sizes_mm[..., None] / 2 for each in (a, b))
    distance = np.abs(axes @ (a.centres_mm - b.centres_mm)[..., None])
    # Parallel edges have no product, and so separate nothing.
    separated = (norms > 1e-6) & ((reach - distance)[..., 0] <= TOUCHING_MM * norms)
    return ~separated.any(axis=1)
