"""One image with its mask, wherever it comes from, and the groups of them that a data set offers."""

import abc
import collections
import dataclasses
import functools
import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from semseg_jax.data import images
from semseg_jax.data.classes import Classes

T = TypeVar("T")
R = TypeVar("R")

THREADS = min(os.cpu_count() or 1, 16)  # Pillow and OpenCV release the interpreter's lock.


class Example(abc.ABC):
    name: str  # as split lists give it: a path relative to the data set, without its ending

    @property
    def has_mask(self) -> bool:
        return True

    @abc.abstractmethod
    def image(self, long_side: int = 0) -> np.ndarray:
        """RGB uint8 [H, W, 3]."""

    @abc.abstractmethod
    def mask(self) -> tuple[np.ndarray, list[int]]:
        """The data set's own values [H, W], and the palette that came with them, if any."""

    def size(self) -> images.Size:
        height, width, _ = self.image().shape
        return height, width

    def fingerprint(self, with_mask: bool) -> str:
        """Changes when the example does, and is quick to compute."""
        return ""

    def describe_mask(self) -> str:
        return f"the mask of {self.name}"


@dataclasses.dataclass(frozen=True)
class FileExample(Example):
    name: str
    image_path: Path
    mask_path: Path | None = None

    @property
    def has_mask(self) -> bool:
        return self.mask_path is not None

    def image(self, long_side: int = 0) -> np.ndarray:
        return images.read_image(self.image_path, long_side)

    def mask(self) -> tuple[np.ndarray, list[int]]:
        assert self.mask_path is not None
        return images.read_mask(self.mask_path)

    def size(self) -> images.Size:
        return images.read_size(self.image_path)

    def fingerprint(self, with_mask: bool) -> str:
        checksum = zlib.crc32(self.mask_path.read_bytes()) if with_mask and self.mask_path else 0
        return f"{self.image_path.stat().st_size}-{checksum:x}"

    def describe_mask(self) -> str:
        return str(self.mask_path)


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set as it lies on disk. Training images without a mask are unlabelled."""

    train: list[Example]
    val: list[Example] = dataclasses.field(default_factory=list)
    test: list[Example] = dataclasses.field(default_factory=list)
    extra: list[Example] = dataclasses.field(default_factory=list)  # unlabelled, and never in a split list
    classes: Classes | None = None  # None where they are to be read off the masks

    def keyed(self, *groups: str) -> dict[str, Example]:
        return {f"{group}/{example.name}": example for group in groups for example in getattr(self, group)}


def without_copies(examples: dict[str, Example], others: Iterable[Example]) -> dict[str, Example]:
    """Leaves out each image file that has the same bytes as one of `others`. Only files of equal size are opened."""

    @functools.cache
    def digest(path: Path) -> bytes:
        return hashlib.sha256(path.read_bytes()).digest()

    @functools.cache
    def digests(size: int) -> set[bytes]:
        return set(map(digest, by_size[size]))

    def is_copy(path: Path) -> bool:
        return (size := path.stat().st_size) in by_size and digest(path) in digests(size)

    by_size = collections.defaultdict(list)
    for other in others if examples else ():
        if isinstance(other, FileExample):
            by_size[other.image_path.stat().st_size].append(other.image_path)
    return {key: e for key, e in examples.items() if not (isinstance(e, FileExample) and is_copy(e.image_path))}


def read_ahead(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on threads, in order, holding only a few results at a time."""
    pending: collections.deque[Future[R]] = collections.deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
