"""Mixing and hiding parts of a batch on the device. A mask is boolean [B, H, W]."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp

Fields = Mapping[str, jax.Array]  # [B, H, W, ...], or on a grid of whole cells over that


def cell_of(fields: Fields) -> int:
    """The side, in pixels, of a cell of the coarsest field."""
    return fields["image"].shape[1] // min(field.shape[1] for field in fields.values())


def pasted(mask: jax.Array, upper: Fields, lower: Fields) -> dict[str, jax.Array]:
    """`upper` where `mask` holds and `lower` elsewhere, in all of `lower`'s fields together.

    A cell of the coarsest field moves whole if any of its pixels does, so that no label is parted from its features.
    """
    (batch, height, width), cell = mask.shape, cell_of(lower)
    cells = mask.reshape(batch, height // cell, cell, width // cell, cell).any((2, 4))

    def over(field: jax.Array) -> jax.Array:
        side = field.shape[1] // cells.shape[1]
        return jnp.expand_dims(cells.repeat(side, 1).repeat(side, 2), range(3, field.ndim))

    return {name: jnp.where(over(field), upper[name], field) for name, field in lower.items()}


def cutmix(key: jax.Array, fields: Fields, probability: float) -> dict[str, jax.Array]:
    """With `probability`, an image gets a box of the one before it. Its edges lie on the coarsest field's grid."""
    batch, height, width = fields["image"].shape[:3]
    rows, columns = min(field.shape[1:3] for field in fields.values())
    chosen, area, ratio, top, left = jax.random.uniform(key, (5, batch, 1, 1))
    area, ratio = (0.02 + 0.38 * area) * rows * columns, 0.3 ** (2 * ratio - 1)

    def span(pixels: int, cells: int, length: jax.Array, place: jax.Array) -> jax.Array:
        length, index = jnp.clip(jnp.round(length), 1, cells), jnp.arange(pixels) // (pixels // cells)
        start = jnp.floor(place * (cells - length + 1))
        return (start <= index) & (index < start + length)

    down, across = span(height, rows, jnp.sqrt(area * ratio), top), span(width, columns, jnp.sqrt(area / ratio), left)
    mask = down.swapaxes(1, 2) & across & (chosen < probability)
    return pasted(mask, {name: jnp.roll(field, 1, axis=0) for name, field in fields.items()}, fields)


def half_of_the_classes(key: jax.Array, labels: jax.Array, classes: int) -> jax.Array:
    """The mask of a random half of the classes in each label map, rounded up."""
    members = labels[..., None] == jnp.arange(classes)
    present = members.any((1, 2))
    ranks = jnp.where(present, jax.random.uniform(key, present.shape), 2).argsort().argsort()
    return (members & (2 * ranks < present.sum(-1, keepdims=True))[:, None, None]).any(-1)


def random_blocks(key: jax.Array, shape: tuple[int, ...], side: int, share: float) -> jax.Array:
    """A mask in which each square of `side` holds with the probability `share`."""
    batch, height, width = shape
    blocks = jax.random.bernoulli(key, share, (batch, math.ceil(height / side), math.ceil(width / side)))
    return blocks.repeat(side, 1).repeat(side, 2)[:, :height, :width]
