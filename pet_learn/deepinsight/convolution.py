"""Zero-padded ("same") convolutions as a few matrix products, exact but for rounding.

The paper's kernels are up to 30 pixels wide and its maps 30, 15, 7 and 3, so a direct convolution
multiplies mostly padding, and in the first layer mostly empty pixels. Here the cost hardly depends
on the kernel's width.

Maps are (*space, channels, events), so that no step needs a transposition. Kernels are
(*taps, out, in), and are applied unflipped, as in every neural-network library.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]


def reach(width: int, size: int) -> Indices:
    """The offsets of those taps of a kernel `width` wide that can meet a map `size` wide."""
    offsets = np.arange(width) - (width - 1) // 2
    return offsets[np.abs(offsets) < size]


def convolve(maps: jax.Array, kernel: jax.Array, offsets: Indices) -> jax.Array:
    """(*space, out, events), by the convolution theorem. `offsets` are the taps' on each axis.

    At these sizes a Fourier transform is quickest as a product with a real matrix.
    """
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


def convolve_pixels(
    values: jax.Array, pixels: ArrayLike, size: int, kernel: jax.Array, offsets: Indices
) -> jax.Array:
    """`convolve` for images of one channel that are zero but for a few pixels.

    `values` is (P, events), and `pixels` (P, dimensions) holds their indices.
    """
    pixels = np.asarray(pixels)
    count, dimensions = pixels.shape
    # Either way is one matrix product, over the kernel's taps or over the lit pixels.
    method = _gather_patches if 2 * len(offsets) ** dimensions < count else _add_stamps
    maps = method(values, pixels, size, kernel, offsets)
    return maps.reshape(*[size] * dimensions, kernel.shape[-2], -1)


def _gather_patches(
    values: jax.Array, pixels: Indices, size: int, kernel: jax.Array, offsets: Indices
) -> jax.Array:
    count, dimensions = pixels.shape
    row = np.full([size + len(offsets) - 1] * dimensions, count)  # past the last: zero
    row[tuple((pixels - offsets[0]).T)] = np.arange(count)
    windows = sliding_window_view(row, kernel.shape[:-2]).reshape(size**dimensions, -1)
    patches = jnp.pad(values, ((0, 1), (0, 0)))[windows]
    return _stacked(kernel.reshape(windows.shape[1], -1).T, len(patches)) @ patches


def _add_stamps(
    values: jax.Array, pixels: Indices, size: int, kernel: jax.Array, offsets: Indices
) -> jax.Array:
    """What each pixel adds to the output is the kernel, moved there one axis at a time."""
    count, dimensions = pixels.shape
    stamps = _stacked(kernel.ravel(), count)
    for axis in range(dimensions):
        meets = pixels[:, axis, None, None] == np.arange(size)[:, None] + offsets
        stamps = stamps.reshape(count, size**axis, len(offsets), -1)
        stamps = meets[:, None].astype(kernel.dtype) @ stamps
    return stamps.reshape(count, -1).T @ values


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
