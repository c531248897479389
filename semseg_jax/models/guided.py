"""A light head for few labels. The encoder says what is there, and the image itself says where its edges lie."""

import flax.linen as nn
import jax.numpy as jnp

from semseg_jax.models.heads import Drop, Head
from semseg_jax.models.layers import Conv, ConvNorm, small_normal
from semseg_jax.ops.activations import relu
from semseg_jax.ops.resize import FeatureMap


class Guided(Head):
    """It has `width` channels on the encoder's grid, and a quarter as many at stride 4."""

    strides = (1, 4, 8, 16, 32)
    output_stride = 32
    takes_any_stride = True

    @nn.compact
    def __call__(self, features: list[FeatureMap], train: bool, drop: Drop) -> FeatureMap:
        (image, *taps), narrow = features, max(self.width // 4, 2)
        grid = taps[2]
        x = jnp.concatenate([tap.sampled_like(grid) for tap in taps], axis=-1)
        x = relu(ConvNorm(self.width, name="project")(x, train))
        context = grid.replace(values=ConvNorm(narrow, 3, name="context")(x, train))

        detail = relu(ConvNorm(narrow // 2, 3, 2, name="detail1")(image.values, train))
        fine = FeatureMap(relu(ConvNorm(narrow, 3, 2, name="detail2")(detail, train)), 4)
        coarse = context.sampled_like(fine)
        y = relu(ConvNorm(narrow, 3, name="fuse1")(jnp.concatenate([relu(coarse), fine.values], axis=-1), train))
        y = relu(ConvNorm(narrow, 3, name="fuse2")(y, train) + coarse)
        return fine.replace(values=Conv(self.classes, kernel_init=small_normal, name="classifier")(drop(y)))
