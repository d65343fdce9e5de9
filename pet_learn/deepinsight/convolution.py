"""Zero-padded ("same") convolutions as a few matrix products, exact but for rounding.

The paper's kernels are up to 30 pixels wide and its maps 30, 15, 7 and 3, so a direct convolution
multiplies mostly padding, and in the first layer mostly empty pixels. Here a wide kernel costs
little more than a narrow one.

Maps are (*space, channels, events), so that no step needs a transposition. Kernels are
(*taps, out, in), and are applied unflipped, as in every neural-network library.
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_FEW_TAPS = 9
"""Up to here a sum over the taps is quicker than three Fourier transforms."""


def reach(width: int, size: int) -> Indices:
    """The offsets of those taps of a kernel `width` wide that can meet a map `size` wide."""
    offsets = np.arange(width) - (width - 1) // 2
    return offsets[np.abs(offsets) < size]


def convolve(maps: jax.Array, kernel: jax.Array, offsets: Indices) -> jax.Array:
    """(*space, out, events). `offsets` are the taps' on each axis."""
    method = _by_taps if math.prod(kernel.shape[:-2]) <= _FEW_TAPS else _by_frequencies
    return method(maps, kernel, offsets)


class Footprint(NamedTuple):
    """Where a kernel meets an image that is zero but for P pixels, in blocks that pool together.

    The blocks that meet a pixel are stacked along the first axis. One more stands for all others.
    """

    taps: NDArray[np.int32]
    """(blocks x side, side, ..., P): the tap that joins each place to each pixel, or -1."""
    block_of: Indices
    """For each whole block of the image, its number in the stack."""

    @classmethod
    def of(cls, pixels: Indices, size: int, offsets: Indices, side: int) -> "Footprint":
        """`pixels` is (P, dimensions)."""
        count, dimensions = pixels.shape
        across = math.ceil(size / side)
        taps, meets = np.zeros(count, np.int32), np.ones(count, bool)
        block, *within = np.indices((across**dimensions, *[side] * dimensions), sparse=True)
        corners = np.unravel_index(block, [across] * dimensions)
        for corner, step, pixel in zip(corners, within, pixels.T, strict=True):
            place = (corner * side + step)[..., None]
            tap = (pixel - place - offsets[0]).astype(np.int32)
            meets = meets & (tap >= 0) & (tap < len(offsets)) & (place < size)
            taps = taps * len(offsets) + tap
        lit = meets.reshape(len(meets), -1).any(axis=1)
        stack = np.concatenate([np.where(meets, taps, -1)[lit], np.full_like(taps[:1], -1)])
        block_of = np.where(lit, lit.cumsum() - 1, -1).reshape([across] * dimensions)
        whole = (slice(size // side),) * dimensions
        return cls(stack.reshape(-1, *stack.shape[2:-1], count), block_of[whole])

    def convolve(self, values: jax.Array, kernel: jax.Array) -> jax.Array:
        """The stack's (*places, out, events), from the pixels' (P, events).

        Either way is one matrix product, over the kernel's taps or over the lit pixels.
        """
        weights = kernel.reshape(-1, kernel.shape[-2])
        *places, count = self.taps.shape
        if 2 * len(weights) < count:
            pixel_at = np.full((len(weights), *places), -1, np.int32)
            taps = self.taps.reshape(-1, count)
            place, pixel = np.nonzero(taps >= 0)
            pixel_at.reshape(len(weights), -1)[taps[place, pixel], place] = pixel
            return _weighted(_or_zero(values)[pixel_at], kernel)
        stamps = _or_zero(weights)[np.moveaxis(self.taps, -1, 0)]
        return (stamps.reshape(count, -1).T @ values).reshape(*places, weights.shape[1], -1)


def _or_zero(rows: jax.Array) -> jax.Array:
    """With a row of zeros at the index -1."""
    return jnp.pad(rows, ((0, 1), (0, 0)))


def _by_taps(maps: jax.Array, kernel: jax.Array, offsets: Indices) -> jax.Array:
    space = maps.shape[:-2]
    margins = [(0, 0), *[(-offsets[0], offsets[-1])] * len(space), (0, 0)]
    padded = jnp.pad(jnp.moveaxis(maps, -2, 0), margins)
    windows = [slice(tap, tap + space[0]) for tap in range(len(offsets))]
    shifted = [padded[:, *window] for window in itertools.product(windows, repeat=len(space))]
    return _weighted(jnp.concatenate(shifted), kernel)


def _weighted(patches: jax.Array, kernel: jax.Array) -> jax.Array:
    """(*places, out, events), from what each tap sees: (taps x in, *places, events)."""
    weights = jnp.moveaxis(kernel, -2, 0).reshape(-1, len(patches))
    sums = _product(weights, patches.reshape(len(patches), -1))
    return jnp.moveaxis(sums.reshape(-1, *patches.shape[1:]), 0, -2)


def _by_frequencies(maps: jax.Array, kernel: jax.Array, offsets: Indices) -> jax.Array:
    """At these sizes a Fourier transform is quickest as a product with a real matrix."""
    *space, _, events = maps.shape
    outputs, inputs = kernel.shape[-2:]
    # The shortest period at which no tap wraps round onto the map.
    period = space[0] + int(np.abs(offsets).max())
    of_maps = _fourier_matrices(np.arange(space[0]), period, len(space))
    of_kernel = _fourier_matrices(-offsets, period, len(space))
    # Half the first axis's frequencies stand for their mirror images too.
    frequency = np.arange(period // 2 + 1).repeat(2)
    weight = np.where(2 * frequency % period == 0, 1, 2) / period ** len(space)
    of_kernel[0] = of_kernel[0] * weight[:, None]

    response = _transform(kernel, of_kernel).reshape(-1, 2, outputs, inputs)
    real, imaginary = response[:, 0], response[:, 1]
    spectrum = _transform(maps, of_maps).reshape(-1, 2 * inputs, events)
    product = _product(jnp.block([[real, -imaginary], [imaginary, real]]), spectrum)
    return _transform_back(product, of_maps).reshape(*space, outputs, events)


def _fourier_matrices(places: Indices, period: int, dimensions: int) -> list[NDArray[np.float64]]:
    """One real matrix an axis. Rows are (frequency, part), and columns (part, place).

    The first axis has real input, and so needs only half the frequencies.
    """
    angle = 2 * np.pi / period * np.outer(np.arange(period), places)
    cos, sin = np.cos(angle), np.sin(angle)
    full = np.stack([np.hstack([cos, sin]), np.hstack([-sin, cos])], axis=1).reshape(2 * period, -1)
    return [full[: 2 * (period // 2 + 1), : len(places)], *[full] * (dimensions - 1)]


def _transform(array: jax.Array, matrices: list[NDArray[np.float64]]) -> jax.Array:
    """From (*space, ...) to (*frequencies, part, ...), in memory if not in shape."""
    for axis, matrix in enumerate(matrices):
        array = _multiply(matrix, array, matrices[:axis])
    return array


def _transform_back(array: jax.Array, matrices: list[NDArray[np.float64]]) -> jax.Array:
    for axis, matrix in reversed(list(enumerate(matrices))):
        array = _multiply(matrix.T, array, matrices[:axis])
    return array


def _multiply(
    matrix: NDArray[np.float64], array: jax.Array, earlier: list[NDArray[np.float64]]
) -> jax.Array:
    """Apply `matrix` at each frequency of the axes that the `earlier` matrices have transformed."""
    frequencies = math.prod(len(each) // 2 for each in earlier)
    stack = _stacked(matrix.astype(array.dtype), frequencies)
    return _product(stack, array.reshape(frequencies, matrix.shape[1], -1))


@jax.custom_vjp
def _product(small: jax.Array, large: jax.Array) -> jax.Array:
    """`small @ large`, whose gradient stays on XLA's quick route: no transposed left operand."""
    return small @ large


def _product_gradients(operands: tuple[jax.Array, ...], slope: jax.Array) -> tuple[jax.Array, ...]:
    small, large = operands
    return slope @ large.mT, jax.lax.optimization_barrier(small.mT) @ slope


_product.defvjp(lambda small, large: (small @ large, (small, large)), _product_gradients)


def _stacked(array: jax.Array | NDArray[np.floating], copies: int) -> jax.Array:
    """Left to broadcast a matrix in a product, XLA would transpose the large operand instead."""
    return jnp.broadcast_to(array, (copies, *np.shape(array)))
