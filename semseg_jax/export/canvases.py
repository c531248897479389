"""Fits an image of any proportions to networks of fixed sizes, without stretching it.

The layers compute their resampling weights from concrete sizes, so no graph can leave the network's size open. A file
holds the network for up to three sizes instead, its canvases, and runs an image on the first that holds it.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from semseg_jax.data.images import Size, working_size
from semseg_jax.evaluation.model import Model
from semseg_jax.export.core import Core
from semseg_jax.ops.convolution import plain_convolutions
from semseg_jax.state import Variables


@dataclasses.dataclass(frozen=True)
class Canvases:
    model: Model
    photo_size: Size

    @property
    def side(self) -> int:
        return self.model.long_side or max(self.photo_size)

    @property
    def sizes(self) -> list[Size]:
        """For the photo, for its transpose, and the square that holds any other. Often the square serves for all."""
        short = min(working_size(self.photo_size, self.model.long_side))
        # The room that padding would take anyway is there for other images.
        room = min(Core(self.model, (short, short)).padded[0], self.model.settings.tile, self.side)
        short = max(short, room)
        return list(dict.fromkeys([(short, self.side), (self.side, short), (self.side, self.side)]))

    def portable(self, square: jax.Array, size: jax.Array) -> jax.Array:
        """`probabilities` as a file holds it: with the weights inside, and in the layers' plain forms."""
        with plain_convolutions():
            return self.probabilities(self.model.variables, square, size)

    def probabilities(self, variables: Variables, square: jax.Array, size: jax.Array) -> jax.Array:
        """RGB float32 [side, side, 3] -> [C, side, side]. In both, only the top left corner of `size` counts."""
        return self._on_first(self.sizes, variables, square, size)

    def _on_first(self, canvases: list[Size], variables: Variables, square: jax.Array, size: jax.Array) -> jax.Array:
        (height, width), *others = canvases
        if not others:
            planes = Core(self.model, (height, width)).probabilities(variables, square, size)
            return jnp.pad(planes, ((0, 0), (0, self.side - height), (0, self.side - width)))
        fits = (size[0] <= height) & (size[1] <= width)
        first, rest = (functools.partial(self._on_first, part) for part in (canvases[:1], others))
        # The weights are operands, so that the branches share one copy.
        chosen: jax.Array = jax.lax.cond(fits, first, rest, variables, square, size)
        return chosen
