"""Paper E's discriminator of images beside their label maps. Each resolution has one."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from semseg_jax.models.layers import Conv
from semseg_jax.models.synthesis_layers import DoublingConv, InstanceNorm, LabelConv
from semseg_jax.ops.activations import relu


class Verdict(NamedTuple):
    logits: jax.Array  # float32 [B, H / 8, W / 8]
    features: list[jax.Array]  # the hidden layers


class ImageDiscriminator(nn.Module):
    channels: int  # of the one-hot map
    width: int
    dtype: str = "float32"

    def setup(self) -> None:
        self.of_labels = LabelConv(self.channels, self.width, 4, 2, self.dtype)
        self.of_histogram = Conv(2 * self.width)
        self.of_image = _Layers(self.width)

    def __call__(self, images: list[jax.Array], labels: jax.Array, histogram: jax.Array) -> list[Verdict]:
        """A verdict on each of `images` [B, H, W, 3]. They share their labels, whose part is computed once."""
        from_labels, embedding = self.of_labels(labels), self.of_histogram(histogram.astype(self.dtype))
        return [self.of_image(image.astype(self.dtype), from_labels, embedding) for image in images]


class _Layers(nn.Module):
    width: int

    @nn.compact
    def __call__(self, image: jax.Array, from_labels: jax.Array, embedding: jax.Array) -> Verdict:
        features = [relu(Conv(self.width, 4, 2)(image) + from_labels, 0.2)]
        for factor in (2, 4, 8):
            features.append(relu(InstanceNorm()(Conv(factor * self.width, 4, 2, use_bias=False)(features[-1])), 0.2))
        # A 1x1 over the features and the tiled embedding. It has no norm, which would erase the embedding.
        joined = Conv(8 * self.width)(features[-1]) + Conv(8 * self.width, use_bias=False)(embedding)
        features.append(relu(joined, 0.2))
        logits = DoublingConv(1)(features[-1])[..., 0].astype(jnp.float32)
        return Verdict(logits + self.param("bias", nn.initializers.zeros, ()), features)
