"""DAFormer's rare-class sampling: first a class is drawn, the rarer the likelier, and then an image that shows it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from semseg_jax.console import track
from semseg_jax.data.dataset import Dataset
from semseg_jax.data.examples import Example, read_ahead
from semseg_jax.data.streams import Stream

LEAST_AREA = 0.0015  # An image shows a class that covers this share of it: DAFormer's 3,000 pixels of a GTA5 frame.


def favoring_rare_classes(stream: Stream, examples: Sequence[Example], dataset: Dataset, temperature: float) -> Stream:
    def areas(example: Example) -> np.ndarray:
        labels = example.labels(dataset.classes)
        return np.bincount(labels.ravel(), minlength=256)[: len(dataset.classes)] / labels.size

    found = np.stack(list(track(read_ahead(areas, examples), "Finding rare classes", len(examples))))
    return dataclasses.replace(stream, chances=chances(found, np.array(dataset.class_pixels), temperature))


def chances(areas: np.ndarray, class_pixels: np.ndarray, temperature: float) -> np.ndarray:
    """Each image's, from its share `areas` [N, C] of each class. A class that is always small counts anywhere."""
    shows = np.where(areas.max(0) >= LEAST_AREA, areas >= LEAST_AREA, areas > 0)[:, class_pixels > 0]
    frequencies = class_pixels[class_pixels > 0] / class_pixels.sum()
    of_class = np.exp((frequencies.min() - frequencies) / temperature)
    return np.asarray(shows @ (of_class / of_class.sum() / shows.sum(0)))
