"""The data of one run: which images play which role, checked, and recorded so that the run can resume."""

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from semseg_jax.console import warn
from semseg_jax.data import lists, survey
from semseg_jax.data.classes import Classes
from semseg_jax.data.examples import Example, Source, without_copies
from semseg_jax.data.inference import infer_classes
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.sources import open_source
from semseg_jax.errors import require, some

Roles = dict[str, dict[str, Example]]  # labeled, unlabeled, val or test -> key -> example


@dataclasses.dataclass(frozen=True)
class Dataset:
    roles: Roles
    classes: Classes
    class_pixels: tuple[int, ...]  # over the labelled images
    ignored_pixels: int

    def __getitem__(self, role: str) -> list[Example]:
        return list(self.roles[role].values())

    @property
    def final_split(self) -> str:
        return "test" if self.roles["test"] else "val"

    def to_json(self) -> dict[str, Any]:
        files = {
            role: {key: example.fingerprint(role != "unlabeled") for key, example in examples.items()}
            for role, examples in self.roles.items()
        }
        pixels = {"class_pixels": self.class_pixels, "ignored_pixels": self.ignored_pixels}
        return {"classes": dataclasses.asdict(self.classes), **pixels, "files": files}


def prepare(settings: DataSettings, seed: int, with_unlabeled: bool) -> Dataset:
    """Reads every file that the run will use. Without `with_unlabeled`, no unlabelled image is opened."""
    source = open_source(settings)
    roles = assign_roles(source, settings, seed, with_unlabeled)
    if settings.eval_split == "test" and not roles["test"]:
        warn(f"{settings.name} has no labelled test split, so the final score is on val.")
    labeled = survey.summarize_all(list(roles["labeled"].values()))
    scored = survey.summarize_all([*roles["val"].values(), *roles["test"].values()])
    classes = _classes(source, settings, labeled + scored)
    pixels = survey.class_pixels(labeled, classes)
    for role, counts in (("labelled", pixels), ("validation", survey.class_pixels(scored, classes))):
        require(any(counts), f"Every pixel of the {role} masks is ignored. Check the masks and data.ignore.")
    survey.check_images(list(roles["unlabeled"].values()))
    return Dataset(roles, classes, pixels, sum(int(summary.pixels.sum()) for summary in labeled) - sum(pixels))


def reopen(settings: DataSettings, source: Source, stored: Mapping[str, Any], needed: Iterable[str]) -> Dataset:
    """The data set that `to_json` recorded. The files of the `needed` roles must all be there, unchanged."""
    present = source.keyed("train", "val", "test", "extra")
    roles: Roles = {role: {} for role in stored["files"]}
    for role in needed:
        files = stored["files"][role]
        changed = [k for k in files if k not in present or present[k].fingerprint(role != "unlabeled") != files[k]]
        require(
            not changed,
            f"These {role} images of {settings.name}, or their masks, have changed or gone since the run began: "
            f"{some([key.partition('/')[2] for key in changed])}. Put them back, or train in another --workdir.",
        )
        roles[role] = {key: present[key] for key in files}
    return Dataset(roles, Classes.from_json(stored["classes"]), tuple(stored["class_pixels"]), stored["ignored_pixels"])


def assign_roles(source: Source, settings: DataSettings, seed: int, with_unlabeled: bool) -> Roles:
    train = source.keyed("train")
    masked = {key: example for key, example in train.items() if example.has_mask}
    listed = set()
    if settings.labeled_list:
        names = lists.select(Path(settings.labeled_list), "data.labeled_list", [e.name for e in masked.values()])
        listed = {key for key, example in masked.items() if example.name in names}
    val = source.keyed("val") or _held_out(masked, settings.val_fraction, listed)

    def unseen(examples: dict[str, Example]) -> dict[str, Example]:
        """A published split stays as it is. A user's folders often hold a photo twice."""
        examples = {key: example for key, example in examples.items() if key not in val}
        return without_copies(examples, val.values()) if settings.name == "folder" else examples

    candidates = list(unseen(masked))
    # The tolerance keeps 0.29 x 100 from being rounded down to 28.
    count = max(math.floor(settings.labeled_fraction * len(candidates) + 1e-9), 1)
    chosen = listed.intersection(candidates) if listed else set(_shuffled(candidates, seed)[:count])
    require(chosen, "No labelled image is left to train on. Add masks, or check data.labeled_list and data.val_images.")
    unlabeled = {}
    if with_unlabeled:
        unlabeled = unseen({key: example for key, example in train.items() if key not in chosen})
        unlabeled |= without_copies(source.keyed("extra"), source.train + source.val + source.test)
    return {
        "labeled": {key: example for key, example in masked.items() if key in chosen},
        "unlabeled": unlabeled,
        "val": val,
        "test": source.keyed("test") if settings.eval_split == "test" else {},
    }


def _held_out(masked: dict[str, Example], fraction: float, listed: set[str]) -> dict[str, Example]:
    """Does not follow the run's seed, so runs on one folder are scored alike. Spares `listed` images if it can."""
    require(len(masked) > 1, "At least two images need masks: one to train on and one to score. Add masks.")
    count = min(max(round(fraction * len(masked)), 1), len(masked) - 1)
    return {key: masked[key] for key in sorted(_shuffled(masked.keys() - listed or masked, "val")[:count])}


def _shuffled(keys: Iterable[str], seed: object) -> list[str]:
    """Ordered by a hash: the same on every machine, and a smaller share is part of a larger one."""
    return sorted(keys, key=lambda key: hashlib.sha256(f"{seed} {key}".encode(errors="surrogateescape")).digest())


def _classes(source: Source, settings: DataSettings, summaries: list[survey.MaskSummary]) -> Classes:
    names = lists.class_names(settings.classes) if settings.classes else ()
    if source.classes is None:
        return infer_classes(summaries, names, settings.ignore)
    classes = source.classes.ignoring(settings.ignore)
    require(
        len(names) in (0, len(classes)),
        f"data.classes names {len(names)} classes, but {settings.name} has {len(classes)}. Leave data.classes out.",
    )
    return dataclasses.replace(classes, names=names or classes.names)
