"""The predictor's work on an image of one working size, as a single JAX function: tiles, mirror padding and flips.

The predictor does these on the host, where no graph can record them. `check` holds the two together.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from semseg_jax.data.images import Size, working_size
from semseg_jax.evaluation.model import Model
from semseg_jax.evaluation.predictor import fade_of, padded_size, tile_starts
from semseg_jax.models.segmenter import Segmenter
from semseg_jax.ops.convolution import plain_convolutions
from semseg_jax.state import Variables


@dataclasses.dataclass(frozen=True)
class Core:
    model: Model
    photo_size: Size

    @property
    def size(self) -> Size:
        return working_size(self.photo_size, self.model.long_side)

    @property
    def tile(self) -> Size:
        return min(self.size[0], self.model.settings.tile), min(self.size[1], self.model.settings.tile)

    @functools.cached_property
    def segmenter(self) -> Segmenter:
        return self.model.architecture.build(len(self.model.classes.names), "float32")

    def portable(self, image: jax.Array) -> jax.Array:
        """`probabilities` as a file holds it: with the weights inside, and in the layers' plain forms."""
        with plain_convolutions():
            return self.probabilities(self.model.variables, image)

    def probabilities(self, variables: Variables, image: jax.Array) -> jax.Array:
        """RGB float32 [h, w, 3] in 0..255, at the working size -> [C, h, w]."""
        if self.tile == self.size:
            return self._averaged(variables, image)
        (height, width), (tops, lefts) = self.tile, map(tile_starts, self.size, self.tile)
        tiles = jnp.stack([image[top : top + height, left : left + width] for top in tops for left in lefts])
        # In a loop, so that the graph holds the network once.
        scores = jax.lax.map(functools.partial(self._averaged, variables), tiles)
        scores = scores.reshape(len(tops), len(lefts), -1, height, width)
        return _blended(_blended(scores, tops, axis=2), lefts, axis=2)

    def _averaged(self, variables: Variables, tile: jax.Array) -> jax.Array:
        (height, width), flip = self.tile, self.model.settings.flip
        rows, columns = padded_size(self.tile, self.segmenter)
        views = jnp.stack([tile, jnp.flip(tile, 1)]) if flip else tile[None]
        batch = jnp.pad(views, ((0, 0), (0, rows - height), (0, columns - width), (0, 0)), mode="reflect")
        logits = self.segmenter.logits(variables, batch)[:, :height, :width]
        planes = jax.nn.softmax(logits).transpose(0, 3, 1, 2)
        return (planes[0] + jnp.flip(planes[1], 2)) / 2 if flip else planes[0]


def _blended(parts: jax.Array, starts: list[int], axis: int) -> jax.Array:
    """The weighted mean of parts[i], each laid at starts[i] along its own `axis`."""
    side, dimensions = parts.shape[axis + 1], parts.ndim - 1
    margins = [(start, starts[-1] - start) for start in starts]
    fade = fade_of(side)
    total = np.sum([np.pad(fade, margin) for margin in margins], axis=0)

    def laid(index: int) -> jax.Array:
        weights = (fade / total[starts[index] :][:side]).reshape(-1, *[1] * (dimensions - axis - 1))
        return jnp.pad(parts[index] * weights, [margins[index] if i == axis else (0, 0) for i in range(dimensions)])

    return functools.reduce(jnp.add, map(laid, range(len(starts))))
