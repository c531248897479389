"""The StableHLO file: a serialized `jax.export.Exported` whose image has a symbolic height and width."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from semseg_jax.data.images import Size
from semseg_jax.export.check import Runner
from semseg_jax.export.core import Core

PLATFORMS = ("cpu", "cuda", "tpu")
Leaders = tuple[jax.Array, jax.Array]  # each pixel's best class so far, and its probability


def serialize(core: Core, metadata: Mapping[str, Any]) -> bytes:
    def segment(image: jax.Array) -> dict[str, jax.Array]:
        working = jnp.round(_resized(image.astype(jnp.float32), core.size))
        labels, confidence = _best_class(core.portable(working), (image.shape[0], image.shape[1]))
        # The format has no place for metadata, so it is an output.
        text = jnp.asarray(np.frombuffer(json.dumps(metadata).encode(), np.uint8))
        return {"labels": labels, "confidence": confidence, "metadata": text}

    image = jax.ShapeDtypeStruct(jax.export.symbolic_shape("height, width, 3"), np.uint8)
    return bytes(jax.export.export(jax.jit(segment), platforms=PLATFORMS)(image).serialize())


def load(path: Path) -> Runner:
    exported = jax.export.deserialize(bytearray(path.read_bytes()))

    def run(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = jax.jit(exported.call)(image)
        return np.asarray(outputs["labels"]), np.asarray(outputs["confidence"])

    return run


def _resized(x: jax.Array, size: Size) -> jax.Array:
    for axis, length in enumerate(size):
        x = jnp.moveaxis(jnp.tensordot(_weights(x.shape[axis], length), x, (1, axis)), 0, axis)
    return x


def _weights(old: int, new: int) -> jax.Array:
    """[new, old]: the means over windows that `onnx_frame` describes."""
    step = jnp.asarray(old) / jnp.asarray(new)
    window, cells = jnp.maximum(step, 1), jnp.arange(old)
    starts = jnp.clip((jnp.arange(new)[:, None] + 0.5) * step - window / 2, 0, jnp.asarray(old) - window)
    return jnp.maximum(jnp.minimum(cells + 1, starts + window) - jnp.maximum(cells, starts), 0) / window


def _best_class(planes: jax.Array, size: Size) -> Leaders:
    """The argmax and maximum of [C, h, w] at `size`. One class at a time, to spare memory on a large photo."""

    def challenge(index: jax.Array, leaders: Leaders) -> Leaders:
        (labels, best), plane = leaders, _resized(planes[index], size)
        return jnp.where(plane > best, index.astype(jnp.uint8), labels), jnp.maximum(plane, best)

    leaders: Leaders = jax.lax.fori_loop(0, len(planes), challenge, (jnp.zeros(size, jnp.uint8), -jnp.ones(size)))
    return leaders
