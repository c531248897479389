"""The predictor's work on an image at its working size, as a single JAX function: tiles, mirror padding and flips.

The predictor does these on the host, where no graph can record them. `check` holds the two together.

The shapes here are fixed by a canvas, and the image's own size is a value. So whatever depends on that size is a lookup
by computed indices.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from semseg_jax.data.images import Size
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.predictor import fade_of, padded_size, tile_starts
from semseg_jax.models.segmenter import Segmenter
from semseg_jax.state import Variables


@dataclasses.dataclass(frozen=True)
class Core:
    model: Model
    canvas: Size

    @property
    def tile(self) -> Size:
        return min(self.canvas[0], self.model.settings.tile), min(self.canvas[1], self.model.settings.tile)

    @functools.cached_property
    def segmenter(self) -> Segmenter:
        return self.model.architecture.build(len(self.model.classes.names), "float32")

    @property
    def padded(self) -> Size:
        """What the network sees."""
        return padded_size(self.tile, self.segmenter)

    def probabilities(self, variables: Variables, image: jax.Array, size: jax.Array) -> jax.Array:
        """RGB float32 [h, w, 3] in 0..255 -> [C, *canvas]. In both, only the top left corner of `size` counts."""
        height, width = (jnp.minimum(size[axis], self.tile[axis]) for axis in (0, 1))
        averaged = functools.partial(self._averaged, variables, height, width)
        if self.tile == self.canvas:
            return averaged(image)
        # An image that is smaller than the canvas needs fewer tiles, so its last one repeats.
        tops, lefts = (
            [jnp.minimum(start, last) for start in tile_starts(side, tile)]
            for side, tile, last in zip(self.canvas, self.tile, (size[0] - height, size[1] - width), strict=True)
        )
        rows, columns = map(jnp.arange, self.tile)
        tiles = jnp.stack([_at(_at(image, top + rows, 0), left + columns, 1) for top in tops for left in lefts])
        # In a loop, so that the graph holds the network once.
        scores = jax.lax.map(averaged, tiles).reshape(len(tops), len(lefts), -1, *self.tile)
        return _blended(_blended(scores, tops, self.canvas[0], axis=2), lefts, self.canvas[1], axis=2)

    def _averaged(self, variables: Variables, height: jax.Array, width: jax.Array, tile: jax.Array) -> jax.Array:
        flip = self.model.settings.flip
        tall, columns = _at(tile, _mirrored(height, self.padded[0]), 0), _mirrored(width, self.padded[1])
        batch = jnp.stack([_at(tall, view, 1) for view in ([columns, width - 1 - columns] if flip else [columns])])
        logits = self.segmenter.logits(variables, batch)[:, : self.tile[0], : self.tile[1]]
        planes = jax.nn.softmax(logits).transpose(0, 3, 1, 2)
        return (planes[0] + _at(planes[1], width - 1 - jnp.arange(self.tile[1]), 2)) / 2 if flip else planes[0]


def _at(x: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    # Clipped here, since ONNX's Gather has no such mode.
    return jnp.take(x, jnp.clip(indices, 0, x.shape[axis] - 1), axis=axis, mode="clip")


def _mirrored(length: jax.Array, count: int) -> jax.Array:
    """The first `count` of 0, 1, ..., length - 1, length - 2, ..., 0, 1, ...: how `extend` pads."""
    period = jnp.maximum(2 * length - 2, 1)
    phase = jax.lax.rem(jnp.arange(count), period)
    return jnp.minimum(phase, period - phase)


def _blended(parts: jax.Array, starts: list[jax.Array], length: int, axis: int) -> jax.Array:
    """The weighted mean of parts[i], each laid at starts[i] along its own `axis`. A repeated start counts once."""
    fade = jnp.pad(fade_of(parts.shape[axis + 1]), 1)  # The zeros are for the places outside a part.
    places = [jnp.arange(length) - start for start in starts]
    weights = [_at(fade, place + 1, 0) for place in places]
    weights[1:] = [jnp.where(starts[i] > starts[i - 1], weights[i], 0) for i in range(1, len(starts))]
    total = jnp.maximum(functools.reduce(jnp.add, weights), 1e-30)  # No part reaches beyond the image.

    def laid(index: int) -> jax.Array:
        shares = (weights[index] / total).reshape(-1, *[1] * (parts.ndim - axis - 2))
        return _at(parts[index], places[index], axis) * shares

    return functools.reduce(jnp.add, map(laid, range(len(starts))))
