"""One image with its mask, wherever it comes from, and the groups of them that a data set offers."""

import abc
import collections
import dataclasses
import functools
import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from semseg_jax.data import images
from semseg_jax.data.classes import Classes
from semseg_jax.errors import naming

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

    def labels(self, classes: Classes) -> np.ndarray:
        """The mask as class indices."""
        return classes.encode(self.mask()[0], self.describe_mask())

    def instances(self) -> np.ndarray | None:
        """A map [H, W] of ids that tell a class's objects apart, if there is one."""
        return None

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
    instances_path: Path | None = None

    @property
    def has_mask(self) -> bool:
        return self.mask_path is not None

    def image(self, long_side: int = 0) -> np.ndarray:
        return images.read_image(self.image_path, long_side)

    def mask(self) -> tuple[np.ndarray, list[int]]:
        assert self.mask_path is not None
        return images.read_mask(self.mask_path)

    def instances(self) -> np.ndarray | None:
        with naming("An instance map is read as a mask is"):
            return images.read_mask(self.instances_path)[0] if self.instances_path else None

    def size(self) -> images.Size:
        return images.read_size(self.image_path)

    def fingerprint(self, with_mask: bool) -> str:
        checksum = zlib.crc32(self.mask_path.read_bytes()) if with_mask and self.mask_path else 0
        return f"{self.image_path.stat().st_size}-{checksum:x}"

    def describe_mask(self) -> str:
        return str(self.mask_path)


class WithOwnClasses(Example):
    """An example whose mask gives the classes other values than the model does."""

    def __init__(self, example: Example, classes: Classes) -> None:
        self.name, self._example, self._classes = example.name, example, classes

    def image(self, long_side: int = 0) -> np.ndarray:
        return self._example.image(long_side)

    def mask(self) -> tuple[np.ndarray, list[int]]:
        return self._example.mask()

    def labels(self, classes: Classes) -> np.ndarray:
        return self._example.labels(self._classes)

    def instances(self) -> np.ndarray | None:
        return self._example.instances()


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set as it lies on disk. Training images without a mask are unlabelled."""

    train: Sequence[Example]
    val: Sequence[Example] = ()
    test: Sequence[Example] = ()
    extra: Sequence[Example] = ()  # unlabelled, and never in a split list
    synthetic: Sequence[Example] = ()  # generated pairs, to train on too
    classes: Classes | None = None  # None where they are to be read off the masks
    target: "Source | None" = None  # the second domain
    prefix: str = ""  # of the keys

    def keyed(self, *groups: str) -> dict[str, Example]:
        return {f"{self.prefix}{group}/{e.name}": e for group in groups for e in getattr(self, group)}

    def everything(self) -> dict[str, Example]:
        return self.keyed("train", "val", "test", "extra", "synthetic") | (
            self.target.everything() if self.target else {}
        )


def without_copies(examples: dict[str, Example], others: Iterable[Example]) -> dict[str, Example]:
    """Leaves out `others`, and each image file with the bytes of one of them. Only files of equal size are opened."""

    @functools.cache
    def digest(path: Path) -> bytes:
        return hashlib.sha256(path.read_bytes()).digest()

    @functools.cache
    def digests(size: int) -> set[bytes]:
        return set(map(digest, by_size[size]))

    def is_copy(example: Example) -> bool:
        if example in same or not isinstance(example, FileExample):
            return example in same
        return (size := example.image_path.stat().st_size) in by_size and digest(example.image_path) in digests(size)

    same, by_size = set(others if examples else ()), collections.defaultdict(list)
    for other in same:
        if isinstance(other, FileExample):
            by_size[other.image_path.stat().st_size].append(other.image_path)
    return {key: example for key, example in examples.items() if not is_copy(example)}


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
