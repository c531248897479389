"""Fourier domain adaptation (Yang and Soatto, 2020): one image's lowest frequencies at another's amplitude."""

import jax
import jax.numpy as jnp
import numpy as np


def restyle(images: jax.Array, valid: jax.Array, styles: jax.Array, valid_styles: jax.Array, band: float) -> jax.Array:
    """Images [B, H, W, 3] in 0..255 keep their phase, and within `band` x min(H, W) of zero take `styles`' amplitude.

    Only those few frequencies are computed, so no whole transform is needed, and `styles` may be of another size.
    Padding, where `valid` [B, H, W] is False, stays as it is and lends no style.
    """
    reach = int(band * min(images.shape[1:3]))
    own, other = _spectrum(images, valid, reach), _spectrum(styles, valid_styles, reach)
    change = (jnp.abs(other) - jnp.abs(own)) * jnp.exp(1j * jnp.angle(own))
    rows, columns = (_waves(side, reach) for side in images.shape[1:3])
    shift = jnp.einsum("buvc,uh,vw->bhwc", change, rows, columns).real
    return jnp.where(valid[..., None], jnp.clip(images + shift, 0, 255), images)


def _waves(side: int, reach: int) -> np.ndarray:
    turns = np.outer(np.arange(-reach, reach + 1), np.arange(side)) / side
    return np.asarray(np.exp(2j * np.pi * turns), np.complex64)


def _spectrum(images: jax.Array, valid: jax.Array, reach: int) -> jax.Array:
    """[B, 2 reach + 1, 2 reach + 1, 3], per pixel, so that it does not depend on the image's size."""
    pixels, (_, height, width) = images.astype(jnp.float32), valid.shape
    pixels = jnp.where(valid[..., None], pixels, pixels.mean((1, 2), keepdims=True, where=valid[..., None]))
    rows, columns = (_waves(side, reach).conj() / side for side in (height, width))
    return jnp.einsum("bhwc,uh,vw->buvc", pixels, rows, columns)
