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
from semseg_jax.data.examples import Example, FileExample, read_ahead
from semseg_jax.data.settings import DataSettings
from semseg_jax.errors import UserError, require
from semseg_jax.storage import cache_folder, read_json, write_json


class History(NamedTuple):
    val: Collection[str] = ()  # the keys that a resumed run began with
    trained_on: frozenset[str] = frozenset()  # the `mark` of each image that the starting model learned from


def mark(example: Example) -> str:
    """Stands for an image under any name, and says nothing about it."""
    with contextlib.suppress(OSError):  # Such a file is reported where it is read.
        return digest(example.image_path)[:12] if isinstance(example, FileExample) else ""
    return ""


def choose(masked: dict[str, Example], settings: DataSettings, listed: set[str], history: History) -> set[str]:
    """Does not follow the run's seed. Spares `listed` images, and those that are already learned, if it can."""
    require(len(masked) > 1, "At least two images need masks: one to train on and one to score. Add masks.")
    if history.val:
        return masked.keys() & history.val
    wanted = min(max(round(settings.val_fraction * len(masked)), 1), len(masked) - 1)
    if settings.name != "folder":
        return set(shuffled(masked.keys() - listed or masked, "val")[:wanted])
    marks, path = dict(zip(masked, read_ahead(mark, masked.values()), strict=True)), _record(settings)
    unlisted, (val, train) = masked.keys() - listed or set(masked), _saved(path)
    eligible = {key for key in unlisted if marks[key] not in history.trained_on} or unlisted
    chosen = {key for key in eligible if marks[key] in val}
    # The folder may have outgrown its split. But new masks may be a starting model's drafts, and would flatter it.
    if not chosen or (2 * len(chosen) < wanted and not history.trained_on):
        candidates = {key for key in eligible - chosen if marks[key] not in train} or (set() if chosen else eligible)
        chosen |= set(shuffled(candidates, "val")[: wanted - len(chosen)])
    chosen = set(shuffled(chosen, "val")[: len(masked) - 1])
    val |= {marks[key] for key in chosen}
    with contextlib.suppress(OSError):
        write_json(path, {"val": sorted(val), "train": sorted((train | {*marks.values()}) - val)})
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
