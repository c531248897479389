import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from semseg_jax.ops.activations import relu, swish
from semseg_jax.ops.attention import attend
from semseg_jax.ops.normalization import batch_normalize
from semseg_jax.ops.pooling import max_pool
from tests.ops.comparing import assert_close, draw, value_and_gradients


def assert_same(fast, plain, *inputs):
    assert_close(value_and_gradients(fast, *inputs), value_and_gradients(plain, *inputs), 1e-5)


def test_batch_normalization():
    def plain(x, scale, bias):
        return (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-3) * scale + bias

    assert_same(lambda *a: batch_normalize(*a, 1e-3)[0], plain, 2 * draw(2, 5, 7, 4) + 1, draw(4), draw(2, 4)[0])


@pytest.mark.parametrize("leak", [0.0, 0.2])
def test_relu(leak):
    assert_same(lambda x: relu(x, leak), lambda x: nn.leaky_relu(x, leak), draw(5, 7))


def test_swish():
    assert_same(swish, nn.swish, 5 * draw(5, 7))


@pytest.mark.parametrize("size", [(8, 9), (7, 6), (1, 2)])
def test_max_pool(size):
    assert_same(max_pool, lambda x: nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))), draw(2, *size, 3) - 3)


@pytest.mark.parametrize("block", [64, 8])
def test_attention_equals_the_plain_formula(block):
    def plain(queries, keys, values):
        weights = jnp.exp(queries @ keys.swapaxes(1, 2))
        return (weights / weights.sum(-1, keepdims=True)) @ values

    assert_same(lambda *a: attend(*a, block), plain, draw(2, 2, 19, 4)[0], draw(2, 19, 4), draw(2, 19, 6))


def test_attention_never_holds_the_whole_matrix():
    positions = 8192
    x = jax.ShapeDtypeStruct((1, positions, 8), np.float32)
    gradient = jax.jit(jax.grad(lambda *a: attend(*a).sum(), (0, 1, 2))).lower(x, x, x).compile()
    assert gradient.memory_analysis().temp_size_in_bytes < 4 * positions**2
