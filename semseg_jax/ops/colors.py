"""Colour augmentation on the device. Images are float32 [B, H, W, 3] in 0..255, and each gets its own random draws."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
BLUR_REACH = 6  # three of the largest sigma


def strong_colors(key: jax.Array, images: jax.Array, jitter: float, grey: float, blur: float) -> jax.Array:
    """UniMatch's colour jitter, greying and blur, each with its probability."""
    images, (choice_key, amount_key) = images.astype(jnp.float32), jax.random.split(key)
    chosen = jax.random.uniform(choice_key, (3, len(images), 1, 1, 1))
    brightness, contrast, saturation, hue, sigma = jax.random.uniform(amount_key, (5, len(images), 1, 1, 1))
    if jitter:
        changed = jittered(images, 0.5 + brightness, 0.5 + contrast, 0.5 + saturation, (hue - 0.5) / 2)
        images = jnp.where(chosen[0] < jitter, changed, images)
    if grey:
        images = jnp.where(chosen[1] < grey, _grey(images), images)
    if blur:  # Computed once behind the barrier. Otherwise XLA jitters the image again for each of the blur's taps.
        images = blurred(jax.lax.optimization_barrier(images), jnp.where(chosen[2] < blur, 0.1 + 1.9 * sigma, 0.01))
    return images


def jittered(
    x: jax.Array, brightness: jax.Array, contrast: jax.Array, saturation: jax.Array, hue: jax.Array
) -> jax.Array:
    """Three factors, and then a share of a turn of the hue."""
    x = _blend(x, 0, brightness)
    x = _blend(x, _grey(x).mean((1, 2), keepdims=True), contrast)
    return _turn_hue(_blend(x, _grey(x), saturation), hue)


def blurred(x: jax.Array, sigma: jax.Array) -> jax.Array:
    offsets = range(-BLUR_REACH, BLUR_REACH + 1)
    weights = jax.nn.softmax(jnp.stack([-((offset / sigma) ** 2) / 2 for offset in offsets]), axis=0)
    for axis in (1, 2):
        padded = jnp.pad(x, [(BLUR_REACH,) * 2 if index == axis else (0, 0) for index in range(4)], mode="edge")
        padded, side = jax.lax.optimization_barrier(padded), x.shape[axis]
        shifted = (w * jax.lax.slice_in_dim(padded, i, i + side, axis=axis) for i, w in enumerate(weights))
        x = functools.reduce(jnp.add, shifted)
    return x


def _grey(x: jax.Array) -> jax.Array:
    red, green, blue = jnp.split(x * LUMA, 3, axis=-1)
    return red + green + blue


def _blend(x: jax.Array, neutral: jax.Array | float, factor: jax.Array) -> jax.Array:
    return jnp.clip(neutral + factor * (x - neutral), 0, 255)


def _turn_hue(x: jax.Array, turn: jax.Array) -> jax.Array:
    """In HSV, with the hue counted in sixths of a turn."""
    red, green, blue = jnp.split(x, 3, axis=-1)
    top = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = top - jnp.minimum(jnp.minimum(red, green), blue)
    past = jnp.where(
        top == red, green - blue, jnp.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    k = past / jnp.maximum(chroma, 1e-6) + 6 * turn + np.array([5, 3, 1], np.float32)
    k -= 6 * jnp.floor(k / 6)
    return top - chroma * jnp.clip(jnp.minimum(k, 4 - k), 0, 1)
