"""What a generator reads: a label map at its own size, with its instances numbered from the largest."""

import numpy as np

from semseg_jax.data.classes import Classes
from semseg_jax.data.crops import Fields
from semseg_jax.data.examples import Example
from semseg_jax.data.images import Size, resize_image, resize_labels


def layout_fields(labels: np.ndarray, instances: np.ndarray | None, size: Size) -> Fields:
    """An instance is the pixels of one class with one id. Without `instances`, it is all of a class's pixels."""
    labels = resize_labels(labels, size)
    ids = labels if instances is None else resize_labels(instances, size).astype(np.int64) << 8 | labels
    _, first, inverse, areas = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
    ranks = np.lexsort((first, -areas)).argsort()  # Ties go by position, so the ids' own values make no difference.
    return {"label": labels, "instances": np.minimum(ranks, 255).astype(np.uint8)[inverse].reshape(size)}


def pair_fields(example: Example, classes: Classes, long_side: int, size: Size) -> Fields:
    """The layout and the real image, both stretched to `size`."""
    image = resize_image(example.image(long_side), size)
    return {"image": image, **layout_fields(example.labels(classes), example.instances(), size)}
