"""The quick convolutions and networks give what plain ones give, and so do their gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from pet_learn.deepinsight.convolution import Footprint, convolve, reach
from pet_learn.deepinsight.networks import Architecture, ConvNet
from pet_sim import InputError

random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def plain_convolution(maps, kernel):
    """XLA's own, of (*space, in, events) with a whole (*taps, out, in) kernel."""
    space = "XYZ"[: maps.ndim - 2]
    layout = (space + "CN", space + "OI", space + "CN")
    return jax.lax.conv_general_dilated(maps, kernel, [1] * len(space), "SAME", None, None, layout)


def live_taps(width, size, dimensions):
    return np.ix_(*[reach(width, size) + (width - 1) // 2] * dimensions)


def lit_pixels(count, size, dimensions):
    flat = random.choice(size**dimensions, count, replace=False)
    return np.column_stack(np.unravel_index(flat, [size] * dimensions))


def painted(values, pixels, size):
    images = jnp.zeros((*[size] * pixels.shape[1], 1, values.shape[1]))
    return images.at[(*pixels.T, 0)].set(values)


def assert_alike(ours, plain, *arguments):
    def value_and_slopes(function):
        value, back = jax.vjp(function, *arguments)
        return value, back(jnp.cos(jnp.arange(value.size)).reshape(value.shape))

    found, expected = jax.jit(lambda: (value_and_slopes(ours), value_and_slopes(plain)))()
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4 * np.abs(b).max())


@pytest.mark.parametrize(
    ("size", "width", "dimensions"),
    [(15, 30, 1), (7, 4, 1), (7, 2, 2), (7, 5, 2), (1, 4, 2), (4, 2, 3), (3, 10, 3)],
)
def test_convolution(size, width, dimensions):
    def ours(maps, kernel):
        return convolve(maps, kernel[live_taps(width, size, dimensions)], reach(width, size))

    maps, kernel = normal(*[size] * dimensions, 2, 5), normal(*[width] * dimensions, 3, 2)
    assert_alike(ours, plain_convolution, maps, kernel)


@pytest.mark.parametrize(
    ("count", "width", "dimensions"), [(3, 30, 1), (6, 4, 2), (40, 4, 2), (9, 3, 3), (60, 3, 3)]
)
def test_convolution_of_a_few_pixels(count, width, dimensions):
    pixels = lit_pixels(count, 8, dimensions)

    def ours(values, kernel):
        kernel = kernel[live_taps(width, 8, dimensions)]
        lit = Footprint.of(pixels, 8, reach(width, 8), side=1)
        return lit.convolve(values, kernel).reshape(-1, 3, 5)[lit.block_of]

    def plain(values, kernel):
        return plain_convolution(painted(values, pixels, 8), kernel)

    assert_alike(ours, plain, normal(count, 5), normal(*[width] * dimensions, 3, 1))


def plain_network(network, images, training):
    """Layer by layer as the paper has it, with noise in the taps that ours leaves out."""
    total = 0
    for path in network.paths:
        maps = images
        for number, layer in enumerate(path):
            kernel = jnp.asarray(normal(layer.width, layer.width, *layer.kernel.shape[-2:]))
            kernel = kernel.at[live_taps(layer.width, len(maps), 2)].set(layer.kernel[...])
            maps = plain_convolution(maps, kernel).transpose(3, 0, 1, 2)
            moments = (maps.mean((0, 1, 2)), maps.var((0, 1, 2)))
            mean, variance = moments if training else layer.moments[..., 0]
            maps = (maps - mean) / jnp.sqrt(variance + 1e-5) * layer.scale[:, 0] + layer.shift[:, 0]
            maps = nnx.relu(maps)
            last = nnx.max_pool(maps, (2, 2), (2, 2)) if number < 3 else maps
            maps = last.transpose(1, 2, 3, 0)
        total += last
    return network.dense(nnx.avg_pool(total, (2, 2), (2, 2)).reshape(len(total), -1))


@pytest.mark.parametrize(("training", "size"), [(True, 29), (False, 30)])
def test_the_two_path_network_is_the_plain_one(training, size):
    pixels, values = lit_pixels(30, size, 2), normal(30, 4)
    network = ConvNet(Architecture(size, 2, (3, 8), 2), pixels, 4, nnx.Rngs(0))
    for layer in (layer for path in network.paths for layer in path):
        # Negative gains turn the maximum into a minimum.
        layer.scale[...], layer.shift[...] = normal(2, *layer.scale.shape)
        layer.moments[...] = np.abs(normal(*layer.moments.shape)) / 10
    network.train() if training else network.eval()
    graph, parameters, statistics = nnx.split(network, nnx.Param, ...)

    def rebuilt(parameters):
        return nnx.merge(graph, parameters, statistics, copy=True)

    assert_alike(
        lambda parameters: rebuilt(parameters)(values),
        lambda parameters: plain_network(
            rebuilt(parameters), painted(values, pixels, size), training
        ),
        parameters,
    )


def test_the_largest_networks_of_the_search_have_the_papers_sizes():
    counts = [Architecture(30, n, (10, 30), 16).nominal_parameters(4) for n in (1, 2, 3)]
    assert counts == pytest.approx([0.5e6, 11e6, 312e6], rel=0.15)


def test_a_network_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match=r"size 250 in 3 dimensions needs about [\d,]+ GB"):
        Architecture(250, 3, (10, 30), 512).check_memory(128, 209)
