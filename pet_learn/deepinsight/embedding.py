"""Where features lie: principal components in which a feature is a point and a sample an axis."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize
from scipy.sparse.linalg import eigsh

from pet_learn.deepinsight.polynomial import PolynomialMap
from pet_learn.deepinsight.tables import blocks

Matrix = NDArray[np.float64]

_ROUNDING = 1e-6
"""A variance below this share of the total is single precision's noise."""
_LANCZOS_FROM = 300
"""With this many features, iterating for a few eigenvectors beats finding them all."""


@dataclass(frozen=True, eq=False)
class Embedding:
    points: Matrix
    """(M, dimensions), or fewer columns if the features span fewer."""
    variances: NDArray[np.float64]
    """Along each of those columns."""
    total_variance: float

    @property
    def explained_information(self) -> float:
        return float(self.variances.sum() / self.total_variance) if self.variances.size else 1.0


def dot_products(mapping: PolynomialMap, table: NDArray[np.float32]) -> Matrix:
    """(M, M), between the mapped features of an (L, N) table, less their mean feature."""
    products = np.zeros((mapping.features, mapping.features))
    for rows in blocks(len(table), mapping.features, least=1024):
        features = mapping(table[rows])
        features -= features.mean(axis=0)
        products += features @ features.T
    return products


def principal_components(kernel: Matrix, dimensions: int) -> Embedding:
    """From an (M, M) kernel matrix whose rows and columns sum to zero."""
    if len(kernel) < _LANCZOS_FROM or not kernel.any():
        wanted = (max(0, len(kernel) - dimensions), len(kernel) - 1)
        variances, axes = linalg.eigh(kernel, subset_by_index=wanted)
    else:
        variances, axes = eigsh(kernel, dimensions, which="LA", v0=np.sin(np.arange(len(kernel))))
    total = float(np.trace(kernel))
    order = [each for each in np.argsort(-variances) if variances[each] > _ROUNDING * total]
    variances, axes = variances[order], axes[:, order]
    # An eigenvector's sign is the library's whim; the layout should not be.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(order))])
    return Embedding(axes * signs * np.sqrt(variances), variances, total)


def gaussian_kernel(products: Matrix, width: float) -> Matrix:
    """The centred matrix of exp(-distance^2 / 2 width^2), from (M, M) dot products."""
    half_norms = np.diag(products) / 2
    kernel = products - half_norms
    kernel -= half_norms[:, None]
    kernel /= width**2
    np.expm1(kernel, out=kernel)
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    return kernel


def best_width(products: Matrix, dimensions: int) -> float:
    """The width at which the image's axes hold the most variance beyond an even share.

    Under a narrow kernel all features are equally unlike, and under a wide one all are alike, so
    this has a maximum between. Explained information has none: it grows until the PCA is linear.
    """
    spread = np.sqrt(np.trace(products) / len(products))
    if spread == 0:
        return 1.0

    def shortfall(log_width: float) -> float:
        kernel = gaussian_kernel(products, spread * np.exp(log_width))
        embedding = principal_components(kernel, dimensions)
        even_share = embedding.total_variance * dimensions / max(dimensions, len(kernel) - 1)
        return even_share - embedding.variances.sum()

    best = optimize.minimize_scalar(shortfall, bounds=(-2, 2), options={"xatol": 0.02})
    return float(spread * np.exp(best.x))
