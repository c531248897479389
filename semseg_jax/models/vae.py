"""Paper E's noise prior: a variational autoencoder of 64x64 images."""

from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from semseg_jax.models.layers import BatchNorm, Conv, ConvNorm
from semseg_jax.models.synthesis_layers import DoublingConv
from semseg_jax.ops.activations import relu
from semseg_jax.ops.transposed import convolve_transposed
from semseg_jax.state import Variables

SIDE = 64
LATENT = 100


def _residual_unit(x: jax.Array, train: bool) -> jax.Array:
    y = x
    for index in range(3):
        y = ConvNorm(x.shape[-1], 3)(relu(y) if index else y, train)
    return relu(x + y)


class Encoder(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for width in self.widths:
            x = relu(ConvNorm(width, 3, 2)(x, train))
        return Conv(2 * LATENT)(_residual_unit(x, train).reshape(len(x), 1, 1, -1))[:, 0, 0]


class Decoder(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, z: jax.Array, train: bool) -> jax.Array:
        x = _residual_unit(Conv(16 * self.widths[0])(z[:, None, None]).reshape(len(z), 4, 4, -1), train)
        for width in self.widths[1:]:
            x = relu(BatchNorm()(DoublingConv(width, 4, convolve_transposed)(x), train))
        return DoublingConv(3, 4, convolve_transposed)(x) + self.param("bias", nn.initializers.zeros, (3,))


class Vae(nn.Module):
    width: int  # of its second layer
    dtype: str = "float32"

    def setup(self) -> None:
        widths = (self.width // 2, self.width, 2 * self.width, 4 * self.width)
        self.encoder, self.decoder = Encoder(widths), Decoder(widths[::-1])

    def __call__(self, images: jax.Array, noise: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
        """Images [B, 64, 64, 3] from -1 to 1 -> their reconstructions, and each one's KL divergence from N(0, I)."""
        z, divergence = self.encode(images, noise, train)
        return self.decode(z, train), divergence

    def encode(self, images: jax.Array, noise: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
        mean, log_variance = jnp.split(self.encoder(images.astype(self.dtype), train).astype(jnp.float32), 2, axis=-1)
        log_variance = jnp.clip(log_variance, -20, 10)  # Early in training its exponential could overflow.
        divergence = (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(-1) / 2
        return mean + jnp.exp(log_variance / 2) * noise, divergence

    def decode(self, z: jax.Array, train: bool) -> jax.Array:
        return jnp.tanh(self.decoder(z.astype(self.dtype), train).astype(jnp.float32))

    def prior_noise(self, noise: jax.Array) -> jax.Array:
        """Two normal draws [B, 2, 100] -> a sample [B, 100] of Enc(Dec(z))."""
        return self.encode(self.decode(noise[:, 0], False), noise[:, 1], False)[0]

    @nn.nowrap
    def initial_variables(self, key: jax.Array) -> Variables:
        inputs = jnp.zeros((1, SIDE, SIDE, 3)), jnp.zeros((1, LATENT))
        return cast(Variables, jax.jit(lambda key: self.init(key, *inputs, False))(key))
