"""Per-pixel losses. Logits are [B, H, W, C]; labels and masks are [B, H, W]. Every loss is a mean."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from semseg_jax.errors import require
from semseg_jax.state import IGNORE


def masked_mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """The weighted mean, and 0 where nothing has weight."""
    total = jnp.sum(weights, dtype=values.dtype)
    return jnp.sum(values * weights) / jnp.where(total > 0, total, 1)


def pixel_cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """-log p[label] of each pixel. An ignored pixel matches no class, so it gives 0."""
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    return -jnp.sum(jnp.where(chosen, jax.nn.log_softmax(logits), 0), axis=-1)


def cross_entropy(logits: jax.Array, labels: jax.Array, mask: jax.Array) -> jax.Array:
    return masked_mean(pixel_cross_entropy(logits, labels), mask)


def negative_cross_entropy(logits: jax.Array, ruled_out: jax.Array) -> jax.Array:
    """The mean of -log(1 - p) over each pixel's classes that are `ruled_out` [B, H, W, C], then over such pixels."""
    losses = -jnp.log(jnp.maximum(1 - jax.nn.softmax(logits), 1e-7))
    counts = jnp.sum(ruled_out, axis=-1, dtype=losses.dtype)
    return masked_mean(jnp.sum(losses * ruled_out, axis=-1) / jnp.maximum(counts, 1), counts > 0)


def binary_cross_entropy(logits: jax.Array, target: bool, mask: jax.Array) -> jax.Array:
    """Of logits [B, H, W] against one target for all pixels."""
    return masked_mean(jax.nn.softplus(-logits if target else logits), mask)


def jaccard_loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """One minus the batch's soft IoU, averaged over the classes that its labels hold."""
    chosen = (labels[..., None] == jnp.arange(logits.shape[-1])).reshape(-1, logits.shape[-1])
    probabilities = (jax.nn.softmax(logits) * (labels != IGNORE)[..., None]).reshape(chosen.shape)
    shared, true, predicted = (x.sum(0, dtype=logits.dtype) for x in (probabilities * chosen, chosen, probabilities))
    return masked_mean(1 - shared / (true + predicted - shared + 1), true > 0)


def hard_pixels(losses: jax.Array, labeled: jax.Array, threshold: float, share: float) -> jax.Array:
    """OHEM: labelled pixels whose true class has a probability under `threshold`, and at least the hardest `share`."""
    ranked = jnp.sort(jnp.where(labeled, losses, -1).ravel())
    least_kept = jnp.maximum(jnp.ceil(share * labeled.sum()).astype(int), 1)
    return labeled & ((losses > -jnp.log(threshold)) | (losses >= ranked[-least_kept]))


@dataclasses.dataclass(frozen=True)
class LabelLoss:
    """Cross-entropy on true labels, as every method uses it. Its settings are the config's `loss` section."""

    class_pixels: tuple[int, ...]  # counted over the labelled images
    class_balance: float = 0.0  # a class weighs its frequency to the power of minus this
    ohem_threshold: float = 0.0  # 0 is off
    ohem_share: float = 0.15
    jaccard: float = 0.0  # the weight of that loss beside the cross-entropy

    def __post_init__(self) -> None:
        for key in ("class_balance", "ohem_threshold", "ohem_share"):
            require(0 <= getattr(self, key) <= 1, f"loss.{key} must be between 0 and 1.")
        require(self.jaccard >= 0, "loss.jaccard must not be negative.")

    def __call__(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        losses, weights = pixel_cross_entropy(logits, labels), labels != IGNORE
        if self.ohem_threshold:
            weights = hard_pixels(jax.lax.stop_gradient(losses), weights, self.ohem_threshold, self.ohem_share)
        loss = masked_mean(losses, self.weighted(weights, labels))
        return loss + self.jaccard * jaccard_loss(logits, labels) if self.jaccard else loss

    def weighted(self, mask: jax.Array, labels: jax.Array) -> jax.Array:
        """`mask`, times the weight of each pixel's class."""
        if not self.class_balance:
            return mask
        # The floor keeps a class of a few stray pixels from swamping every batch that holds it.
        frequencies = np.maximum(np.array(self.class_pixels) / sum(self.class_pixels), 1e-4)
        return mask * jnp.take(frequencies**-self.class_balance, labels.astype(int), mode="clip")
