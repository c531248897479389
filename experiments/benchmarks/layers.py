"""Times the generators' two special convolutions against their plain forms, forwards and backwards, at paper E's sizes.

python -m experiments.benchmarks.layers
"""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from experiments.benchmarks.worker import time_steps
from semseg_jax import devices
from semseg_jax.ops.convolution import convolve
from semseg_jax.ops.one_hot import convolve_dense, convolve_one_hot
from semseg_jax.ops.transposed import convolve_doubled, convolve_transposed


def milliseconds(layer: Callable[..., jax.Array], *inputs: jax.Array) -> float:
    floats = tuple(index for index, x in enumerate(inputs) if x.dtype != np.uint8)
    step = jax.jit(jax.value_and_grad(lambda *inputs: (layer(*inputs).astype("float32") ** 2).sum(), floats))
    return 1000 * time_steps(lambda: jax.block_until_ready(step(*inputs)), 5)[0]


def main() -> None:
    random, dtype = np.random.default_rng(0), devices.fastest_precision()

    def normal(*shape: int, dtype: str = "float32") -> jax.Array:
        return jax.numpy.asarray(random.normal(size=shape), dtype)

    cases = {
        "3x3 of a one-hot map, 183 -> 32, at 256": (
            lambda labels, kernel: convolve_one_hot(labels, kernel, 1, dtype),
            lambda labels, kernel: convolve_dense(labels, kernel, 1, dtype),
            jax.numpy.asarray(random.integers(0, 183, (2, 32, 32), np.uint8).repeat(8, 1).repeat(8, 2)),
            normal(3, 3, 183, 32),
        ),
        "Doubling and 3x3, 128 -> 64, to 256": (
            convolve_doubled,
            lambda x, kernel: convolve(x.repeat(2, 1).repeat(2, 2), kernel),
            normal(2, 128, 128, 128, dtype=dtype),
            normal(3, 3, 128, 64),
        ),
        "Transposed 4x4, 128 -> 64, to 16": (
            convolve_transposed,
            lambda x, kernel: lax.conv_transpose(x, kernel.astype(x.dtype), (2, 2), "SAME"),
            normal(16, 8, 8, 128, dtype=dtype),
            normal(4, 4, 128, 64),
        ),
    }
    print("| Layer | Ours, ms | Plain, ms |\n| --- | ---: | ---: |")
    for title, (ours, plain, *inputs) in cases.items():
        print(f"| {title} | {milliseconds(ours, *inputs):.1f} | {milliseconds(plain, *inputs):.1f} |")


if __name__ == "__main__":
    main()
