"""The fully convolutional discriminator of class maps."""

from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from semseg_jax.errors import require
from semseg_jax.models.layers import Conv
from semseg_jax.ops.activations import relu
from semseg_jax.ops.resize import resize
from semseg_jax.state import Tree, Variables

SMALLEST_SIDE = 32  # Five halvings must leave a cell.


def check_crop(*sizes: tuple[int, int]) -> None:
    for section, size in zip(("data", "target"), sizes, strict=True):
        require(
            min(size) >= SMALLEST_SIDE,
            f"The discriminator needs a {section}.crop_size of at least {SMALLEST_SIDE} on each side.",
        )


class Discriminator(nn.Module):
    """Five 4x4 convolutions of stride 2."""

    width: int = 64
    spectral_norm: bool = False
    dtype: str = "float32"
    per_pixel: bool = True  # else it gives one logit for each patch of 32x32

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        """Class probabilities [B, H, W, C] -> float32 logits [B, H, W] that each pixel is of the real kind."""
        x = maps.astype(self.dtype)
        for index, features in enumerate([self.width, 2 * self.width, 4 * self.width, 8 * self.width, 1]):
            conv = Conv(features, 4, 2, name=f"conv{index}")
            x = relu(x, 0.2) if index else x
            if self.spectral_norm:
                normalized = nn.SpectralNorm(conv, collection_name="spectral", name=f"norm{index}")
                x = normalized(x, update_stats=self.is_mutable_collection("spectral"))
            else:
                x = conv(x)
        x = x.astype(maps.dtype)
        return (resize(x, maps.shape[1:3]) if self.per_pixel else x)[..., 0]

    @nn.nowrap
    def at_patches(self, mask: jax.Array) -> jax.Array:
        """A mask [B, H, W] at the centre of each patch."""
        _, height, width = (side // SMALLEST_SIDE for side in mask.shape)
        return mask[:, SMALLEST_SIDE // 2 :: SMALLEST_SIDE, SMALLEST_SIDE // 2 :: SMALLEST_SIDE][:, :height, :width]

    @nn.nowrap
    def initial_variables(self, key: jax.Array, classes: int) -> Variables:
        return cast(Variables, jax.jit(self.init)(key, jnp.zeros((1, SMALLEST_SIDE, SMALLEST_SIDE, classes))))

    @nn.nowrap
    def judge(self, params: Tree, collections: Variables, maps: jax.Array) -> tuple[jax.Array, Variables]:
        """The logits, and the spectral vectors after one power iteration.

        Calls that start from the same `collections` use the same normalised kernels. Only the vectors are mutable:
        were the weights too, `SpectralNorm` would overwrite them.
        """
        logits, collections = self.apply({"params": params, **collections}, maps, mutable=list(collections))
        return logits, collections
