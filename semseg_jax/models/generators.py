"""Paper E's two generators: a global one at half the image's size, and a local one that refines its features."""

import dataclasses
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from semseg_jax.models.layers import Conv
from semseg_jax.models.synthesis_layers import LabelConv, average_pool, down, normed, residual, up
from semseg_jax.models.vae import LATENT, Vae
from semseg_jax.ops.activations import relu
from semseg_jax.state import Variables

MULTIPLE = 16  # of the image's sides: one halving, then three Downs
SMALLEST_SIDE = 64  # The first discriminator's last instance norm then has 2x2 cells.


class Layout(NamedTuple):
    """A label map as the networks read it. Ignored pixels are a class of their own, the last."""

    labels: jax.Array  # [B, H, W]
    instances: jax.Array  # [B, H, W]: each pixel's instance, numbered from the largest
    shares: jax.Array  # [B, H / 16, W / 16, C]: the pooled one-hot map

    @classmethod
    def of(cls, labels: jax.Array, instances: jax.Array, channels: int) -> "Layout":
        labels = jnp.minimum(labels.astype(jnp.int32), channels - 1)
        return cls(labels, instances, average_pool(jax.nn.one_hot(labels[:, ::2, ::2], channels), MULTIPLE // 2))

    @property
    def by_level(self) -> tuple[jax.Array, jax.Array]:
        return self.labels[:, ::2, ::2], self.labels

    @property
    def histogram(self) -> jax.Array:
        """[B, 1, 1, C]: each class's share of the area."""
        return self.shares.mean((1, 2), keepdims=True)


class Drawn(NamedTuple):
    images: tuple[jax.Array, jax.Array]  # float32 from -1 to 1: [B, H / 2, W / 2, 3] and [B, H, W, 3]
    attention: jax.Array | None  # w [B, H / 2, W / 2, slots]


def _to_image(x: jax.Array) -> jax.Array:
    return jnp.tanh(Conv(3, 3)(x).astype(jnp.float32))


class GlobalGenerator(nn.Module):
    width: int
    blocks: int
    dtype: str

    @nn.compact
    def __call__(self, layout: Layout, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """y0 [B, H / 2, W / 2, width], and image 0."""
        width, (batch, rows, columns, channels) = self.width, layout.shares.shape
        mu0 = normed(LabelConv(channels, width, 3, 1, self.dtype)(layout.by_level[0]))
        for factor in (2, 4, 8):
            mu0 = down(mu0, factor * width)

        # Instance norm would erase noise that was the same everywhere, so it enters as a map.
        code = jnp.concatenate([Conv(2 * width)(layout.histogram), noise[:, None, None]], axis=-1).astype(self.dtype)
        grid = -(-rows // 4), -(-columns // 4)
        seed = relu(Conv(grid[0] * grid[1] * 4 * width)(code)).reshape(batch, *grid, -1)
        seed = up(up(seed, 2 * width), width)[:, :rows, :columns]

        x = jnp.concatenate([mu0, seed, layout.shares.astype(self.dtype)], axis=-1)
        x = normed(Conv(8 * width, 3, use_bias=False)(x))
        for _ in range(self.blocks):
            x = residual(x)
        for factor in (4, 2, 1):
            x = up(x, factor * width)
        return x, _to_image(x)


class InstanceAttention(nn.Module):
    slots: int

    @nn.compact
    def __call__(self, y0: jax.Array, mu1: jax.Array, layout: Layout) -> tuple[jax.Array, jax.Array, jax.Array]:
        """V and the context, shaped as y0, and the weights w [B, h, w, slots]."""
        width, dtype = y0.shape[-1], y0.dtype
        # A cell of y0 holds four pixels, so at a border several instances cover it.
        corners = [(slice(None), slice(i, None, 2), slice(j, None, 2)) for i in (0, 1) for j in (0, 1)]
        members = [layout.instances[corner][..., None] == jnp.arange(self.slots) for corner in corners]
        masks = jnp.stack(members).any(0).astype(dtype)  # P [B, h, w, slots]
        areas = masks.sum((1, 2), dtype=jnp.float32)

        def mean_under_masks(x: jax.Array) -> jax.Array:
            sums = jnp.einsum("bhwi,bhwc->bic", masks, x, preferred_element_type=jnp.float32)
            return (sums / jnp.maximum(areas, 1)[..., None]).astype(dtype)

        labels = [layout.labels[corner][..., None] * member for corner, member in zip(corners, members, strict=True)]
        embedded = nn.Embed(layout.shares.shape[-1], width, dtype=dtype)(jnp.stack(labels).max((0, 2, 3)))
        v = Conv(width)(jnp.concatenate([embedded, mean_under_masks(mu1)], axis=-1)[:, None])[:, 0]
        scores = jnp.einsum("bhwc,bic->bhwi", y0, v, preferred_element_type=jnp.float32)
        weights = jax.nn.softmax(scores, where=areas[:, None, None] > 0)
        context = jnp.einsum("bhwi,bic->bhwc", weights.astype(dtype), v)

        c = mean_under_masks(context)
        covering = [
            jnp.where(member.any(-1, keepdims=True), jnp.einsum("bhwi,bic->bhwc", member.astype(dtype), c), -jnp.inf)
            for member in members
        ]
        return jnp.where(masks.any(-1, keepdims=True), jnp.stack(covering).max(0), 0), context, weights


class LocalGenerator(nn.Module):
    blocks: int
    slots: int  # 0 is no attention

    @nn.compact
    def __call__(self, layout: Layout, y0: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        """Image 1, and the attention's weights."""
        width, channels = y0.shape[-1], layout.shares.shape[-1]
        mu1 = down(normed(LabelConv(channels, width // 2, 3, 1, y0.dtype.name)(layout.labels)), width)
        joined, weights = [y0 + mu1], None
        if self.slots:
            *attended, weights = InstanceAttention(self.slots)(y0, mu1, layout)
            joined += attended
        x = relu(Conv(2 * width)(jnp.concatenate(joined, axis=-1)))
        for _ in range(self.blocks):
            x = residual(x)
        return _to_image(up(x, width)), weights


class Generators(nn.Module):
    shape: "GeneratorShape"
    dtype: str

    @nn.compact
    def __call__(self, layout: Layout, noise: jax.Array) -> Drawn:
        shape = self.shape
        y0, coarse = GlobalGenerator(shape.width, shape.global_blocks, self.dtype, name="global")(layout, noise)
        fine, attention = LocalGenerator(shape.local_blocks, shape.slots, name="local")(layout, y0)
        return Drawn((coarse, fine), attention)


@dataclasses.dataclass(frozen=True)
class GeneratorShape:
    """All that it takes to build the generators and their noise prior again."""

    classes: int
    size: tuple[int, int]
    width: int
    global_blocks: int
    local_blocks: int
    slots: int

    def layout(self, labels: jax.Array, instances: jax.Array) -> Layout:
        return Layout.of(labels, instances, self.classes + 1)

    def blank_layout(self) -> Layout:
        return self.layout(*jnp.zeros((2, 1, *self.size), jnp.uint8))

    def initial_variables(self, key: jax.Array) -> Variables:
        init = jax.jit(lambda key: Generators(self, "float32").init(key, self.blank_layout(), jnp.zeros((1, LATENT))))
        return cast(Variables, init(key))

    def draw(self, generators: Variables, prior: Variables, layout: Layout, noise: jax.Array, dtype: str) -> Drawn:
        """`noise` is two normal draws [B, 2, 100]. With an empty `prior`, the first is used as it is."""
        z = Vae(self.width, dtype).apply(prior, noise, method="prior_noise") if prior else noise[:, 0]
        return cast(Drawn, Generators(self, dtype).apply(generators, layout, z))
