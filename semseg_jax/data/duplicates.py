"""Images that are there twice: as the same bytes, or saved again."""

import collections
import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from semseg_jax.data import cache
from semseg_jax.data.examples import Example, FileExample, read_ahead

LIKENESS = 0.04  # Thumbnails of one picture differ by less than this share of its contrast, on average,
LIKENESS_ANYWHERE = 0.2  # and nowhere by more than this.


def digest(path: Path) -> str:
    def compute() -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    return (cache.kept(("digest", cache.identity(path)), compute) if _size(path) > 1 << 18 else compute()).hex()


def same_bytes(examples: Iterable[Example]) -> list[list[FileExample]]:
    """The groups of two or more. Only files that agree in their size and their middle are read whole."""
    groups = [[example for example in examples if isinstance(example, FileExample)]]
    for feature in (_size, _middle, digest):
        groups = _split(groups, feature)
    return groups


def _split(groups: list[list[FileExample]], feature: Callable[[Path], Hashable]) -> list[list[FileExample]]:
    members = [(number, example) for number, group in enumerate(groups) for example in group]

    def of(path: Path) -> Hashable:
        try:
            return feature(path)
        except OSError:  # It is like no other, and is reported where it is read.
            return object()

    apply = read_ahead if feature is digest else map
    parts = collections.defaultdict(list)
    for (number, example), value in zip(members, apply(of, [e.image_path for _, e in members]), strict=True):
        parts[number, value].append(example)
    return [part for part in parts.values() if len(part) > 1]


def _size(path: Path) -> int:
    return path.stat().st_size


def _middle(path: Path) -> int:
    with path.open("rb") as file:
        file.seek(_size(path) // 2)
        return hash(file.read(4096))


def without_copies(examples: dict[str, Example], others: Iterable[Example]) -> dict[str, Example]:
    """Leaves out `others`, and each image file with the bytes of one of them."""
    same = set(others if examples else ())
    for group in same_bytes({*examples.values(), *same} if same else ()):
        if not same.isdisjoint(group):
            same.update(group)
    return {key: example for key, example in examples.items() if example not in same}


def lookalikes(thumbnails: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> list[list[int]]:
    """For each thumbnail, those of `others` that show the same picture, in another format, size or quality."""
    theirs = np.array(others, np.float32).reshape(len(others), -1)
    contrasts, squares = theirs.std(1), np.square(theirs, dtype=np.float64).sum(1)
    limits = np.square(LIKENESS * contrasts) * theirs.shape[1]

    def of_batch(batch: Sequence[np.ndarray]) -> list[list[int]]:
        own = np.array(batch, np.float64).reshape(len(batch), -1)
        distances = np.square(own).sum(1)[:, None] + squares - 2 * own @ theirs.T
        return [
            [int(i) for i in np.flatnonzero(near) if abs(row - theirs[i]).max() <= LIKENESS_ANYWHERE * contrasts[i]]
            for row, near in zip(own, distances <= limits, strict=True)
        ]

    return [found for start in range(0, len(thumbnails), 1024) for found in of_batch(thumbnails[start : start + 1024])]
