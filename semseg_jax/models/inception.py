"""Inception-v3 up to its pooled features, for inference alone, from tensors in torchvision's naming.

The 2015 network, on which FID is defined, has the same convolutions as torchvision's and differs in its pools.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from semseg_jax.errors import require, some
from semseg_jax.ops.convolution import convolve_plainly

SIDE = 299
FEATURES = 2048
CLASSES_2015 = 1008
EPSILON = 1e-3
NORM_LEAVES = ("weight", "bias", "running_mean", "running_var")

Weights = dict[str, tuple[jax.Array, jax.Array]]  # by layer: the kernel [h, w, C, O] and the bias


@dataclasses.dataclass(frozen=True)
class Conv:
    """A convolution, batch norm and ReLU. A pool, if there is one, is 3x3 of stride 1 and comes first."""

    name: str
    outputs: int
    size: tuple[int, int] = (1, 1)
    stride: int = 1
    padded: bool = True
    pooled: bool = False


@dataclasses.dataclass(frozen=True)
class Shrink:
    """A 3x3 max-pool of stride 2, unpadded."""


# A list runs its parts in turn. A tuple runs them side by side, and joins their channels.
Part = Conv | Shrink | list["Part"] | tuple["Part", ...]
SQUARE, WIDE, TALL = (3, 3), (1, 7), (7, 1)


def _chain(name: str, *layers: tuple[int, tuple[int, int]]) -> list[Part]:
    return [Conv(f"{name}_{index}", *layer) for index, layer in enumerate(layers, 1)]


def _halve(name: str, outputs: int) -> Conv:
    return Conv(name, outputs, SQUARE, stride=2, padded=False)


def _block_35(name: str, pooled: int) -> Part:
    return (
        Conv(f"{name}.branch1x1", 64),
        _chain(f"{name}.branch5x5", (48, (1, 1)), (64, (5, 5))),
        _chain(f"{name}.branch3x3dbl", (64, (1, 1)), (96, SQUARE), (96, SQUARE)),
        Conv(f"{name}.branch_pool", pooled, pooled=True),
    )


def _block_17(name: str, width: int) -> Part:
    return (
        Conv(f"{name}.branch1x1", 192),
        _chain(f"{name}.branch7x7", (width, (1, 1)), (width, WIDE), (192, TALL)),
        _chain(f"{name}.branch7x7dbl", (width, (1, 1)), (width, TALL), (width, WIDE), (width, TALL), (192, WIDE)),
        Conv(f"{name}.branch_pool", 192, pooled=True),
    )


def _block_8(name: str) -> Part:
    def fork(layer: str) -> Part:
        return Conv(f"{name}.{layer}a", 384, (1, 3)), Conv(f"{name}.{layer}b", 384, (3, 1))

    return (
        Conv(f"{name}.branch1x1", 320),
        [Conv(f"{name}.branch3x3_1", 384), fork("branch3x3_2")],
        [_chain(f"{name}.branch3x3dbl", (448, (1, 1)), (384, SQUARE)), fork("branch3x3dbl_3")],
        Conv(f"{name}.branch_pool", 192, pooled=True),
    )


NETWORK: Part = [
    _halve("Conv2d_1a_3x3", 32),
    Conv("Conv2d_2a_3x3", 32, SQUARE, padded=False),
    Conv("Conv2d_2b_3x3", 64, SQUARE),
    Shrink(),
    Conv("Conv2d_3b_1x1", 80),
    Conv("Conv2d_4a_3x3", 192, SQUARE, padded=False),
    Shrink(),
    _block_35("Mixed_5b", 32),
    _block_35("Mixed_5c", 64),
    _block_35("Mixed_5d", 64),
    (
        _halve("Mixed_6a.branch3x3", 384),
        [_chain("Mixed_6a.branch3x3dbl", (64, (1, 1)), (96, SQUARE)), _halve("Mixed_6a.branch3x3dbl_3", 96)],
        Shrink(),
    ),
    _block_17("Mixed_6b", 128),
    _block_17("Mixed_6c", 160),
    _block_17("Mixed_6d", 160),
    _block_17("Mixed_6e", 192),
    (
        [Conv("Mixed_7a.branch3x3_1", 192), _halve("Mixed_7a.branch3x3_2", 320)],
        [
            _chain("Mixed_7a.branch7x7x3", (192, (1, 1)), (192, WIDE), (192, TALL)),
            _halve("Mixed_7a.branch7x7x3_4", 192),
        ],
        Shrink(),
    ),
    _block_8("Mixed_7b"),
    _block_8("Mixed_7c"),
]
MAX_POOLED_IN_2015 = "Mixed_7c.branch_pool"


def has_2015_layout(tensors: dict[str, np.ndarray]) -> bool:
    """The classifier is never run, but only its size tells the two networks' files apart."""
    return "fc.weight" in tensors and tensors["fc.weight"].shape == (CLASSES_2015, FEATURES)


def fold(tensors: dict[str, np.ndarray], origin: str, ways_out: str) -> Weights:
    """Merges each batch norm into its convolution. Messages begin with `origin`, and end with `ways_out`."""
    kernels: dict[str, tuple[int, ...]] = {}
    _measure(NETWORK, 3, kernels)
    shapes = {f"{layer}.conv.weight": shape for layer, shape in kernels.items()}
    shapes |= {f"{layer}.bn.{leaf}": shape[:1] for layer, shape in kernels.items() for leaf in NORM_LEAVES}
    faults = list(_faults(tensors, shapes))
    require(not faults, f"{origin} is not Inception-v3 in torchvision's naming: {some(faults, 3)}. {ways_out}")
    return {layer: _fold_layer(tensors, layer) for layer in kernels}


def _measure(part: Part, inputs: int, kernels: dict[str, tuple[int, ...]]) -> int:
    """The number of channels that `part` gives. Adds its kernels' shapes, in PyTorch's order, to `kernels`."""
    if isinstance(part, list):
        return functools.reduce(lambda channels, step: _measure(step, channels, kernels), part, inputs)
    if isinstance(part, tuple):
        return sum(_measure(branch, inputs, kernels) for branch in part)
    if isinstance(part, Shrink):
        return inputs
    kernels[part.name] = (part.outputs, inputs, *part.size)
    return part.outputs


def _faults(tensors: dict[str, np.ndarray], shapes: dict[str, tuple[int, ...]]) -> Iterator[str]:
    for name, shape in shapes.items():
        if name not in tensors:
            yield f"{name} is missing"
        elif tensors[name].shape != shape:
            yield f"{name} has another shape, {tensors[name].shape}"
        elif not np.isfinite(tensors[name]).all():
            yield f"{name} is not finite"


def _fold_layer(tensors: dict[str, np.ndarray], layer: str) -> tuple[jax.Array, jax.Array]:
    scale, bias, mean, variance = (tensors[f"{layer}.bn.{leaf}"].astype(np.float32) for leaf in NORM_LEAVES)
    scale = scale / np.sqrt(variance + EPSILON)
    kernel = tensors[f"{layer}.conv.weight"].astype(np.float32, copy=False).transpose(2, 3, 1, 0)
    return jax.device_put(kernel * scale), jax.device_put(bias - mean * scale)


@functools.partial(jax.jit, static_argnames="of_2015")
def features(weights: Weights, images: jax.Array | np.ndarray, of_2015: bool) -> jax.Array:
    """images [B, 299, 299, 3] in [-1, 1] -> [B, 2048]."""

    def run(x: jax.Array, part: Part) -> jax.Array:
        if isinstance(part, list):
            return functools.reduce(run, part, x)
        if isinstance(part, tuple):
            return jnp.concatenate([run(x, branch) for branch in part], axis=-1)
        if isinstance(part, Shrink):
            return _pool(x, jnp.maximum, stride=2)
        return _layer(x, part, *weights[part.name], of_2015)

    # By default, GPUs and TPUs round the factors of a float32 product, and the score would depend on the device.
    with jax.default_matmul_precision("highest"):
        return run(jnp.asarray(images, jnp.float32), NETWORK).mean((1, 2))


def _layer(x: jax.Array, conv: Conv, kernel: jax.Array, bias: jax.Array, of_2015: bool) -> jax.Array:
    takes_maximum = of_2015 and conv.name == MAX_POOLED_IN_2015
    if takes_maximum:
        x = _pool(_bordered(x), jnp.maximum)  # After a ReLU, a border of zeros changes no maximum.
    rows, columns = (side // 2 if conv.padded else 0 for side in conv.size)
    x = convolve_plainly(x, kernel, conv.stride, 1, ((rows, rows), (columns, columns)))
    if conv.pooled and not takes_maximum:
        # An average commutes with a 1x1 convolution, which leaves it far fewer channels.
        counts = _pool(_bordered(jnp.ones_like(x[:1, ..., :1])), jnp.add) if of_2015 else 9
        x = _pool(_bordered(x), jnp.add) / counts
    return jax.nn.relu(x + bias)


def _bordered(x: jax.Array) -> jax.Array:
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))


def _pool(x: jax.Array, combine: Callable[[jax.Array, jax.Array], jax.Array], stride: int = 1) -> jax.Array:
    """Over unpadded 3x3 windows, as slices: `reduce_window` is slow on a CPU."""
    for axis in (1, 2):
        x = functools.reduce(combine, [lax.slice_in_dim(x, i, x.shape[axis] - 2 + i, stride, axis) for i in range(3)])
    return x
