"""The validation images of data that names none.

A folder's choice is saved in the user's cache, so that runs stay comparable while masks are added, and no image that an
earlier run learned from is scored by a later one.
"""

import contextlib
import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from semseg_jax.data.duplicates import digest
from semseg_jax.data.examples import Example, FileExample
from semseg_jax.data.settings import DataSettings
from semseg_jax.errors import UserError, require
from semseg_jax.storage import cache_folder, read_json, write_json


class History(NamedTuple):
    val: Collection[str] = ()  # the keys that a resumed run began with
    trained_on: frozenset[str] = frozenset()  # the `mark` of each image that the starting model learned from


def mark(example: Example) -> str:
    """Stands for an image under any name, and says nothing about it."""
    return digest(example.image_path)[:12] if isinstance(example, FileExample) else ""


def choose(masked: dict[str, Example], settings: DataSettings, listed: set[str], history: History) -> set[str]:
    """Does not follow the run's seed. Spares `listed` images, and those that are already learned, if it can."""
    require(len(masked) > 1, "At least two images need masks: one to train on and one to score. Add masks.")
    if history.val:
        return masked.keys() & history.val
    wanted = min(max(round(settings.val_fraction * len(masked)), 1), len(masked) - 1)
    learned = {key for key, example in masked.items() if history.trained_on and mark(example) in history.trained_on}
    eligible = masked.keys() - listed - learned or masked.keys() - listed or set(masked)
    if settings.name != "folder":
        return set(shuffled(eligible, "val")[:wanted])
    path = _record(settings)
    val, train = _saved(path)
    chosen = val & eligible
    if 2 * len(chosen) < wanted:  # The folder has outgrown its split.
        candidates = eligible - train - chosen or (set() if chosen else eligible)
        chosen |= set(shuffled(candidates, "val")[: wanted - len(chosen)])
    chosen = set(shuffled(chosen, "val")[: len(masked) - 1])
    with contextlib.suppress(OSError):
        write_json(path, {"val": sorted(val | chosen), "train": sorted((train | masked.keys()) - val - chosen)})
    return chosen


def shuffled(keys: Iterable[str], seed: object) -> list[str]:
    """Ordered by a hash: the same on every machine, and a smaller share is part of a larger one."""
    return sorted(keys, key=lambda key: hashlib.sha256(f"{seed} {key}".encode(errors="surrogateescape")).digest())


def _record(settings: DataSettings) -> Path:
    owner = Path(settings.images).resolve(), settings.val_fraction, settings.labeled_list, settings.train_list
    return cache_folder() / "splits" / f"{hashlib.sha256(repr(owner).encode()).hexdigest()[:16]}.json"


def _saved(path: Path) -> tuple[set[str], set[str]]:
    with contextlib.suppress(OSError, UserError):
        saved = read_json(path)
        return set(saved["val"]), set(saved["train"])
    return set(), set()
