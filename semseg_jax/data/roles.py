"""Which images are labelled, unlabelled or scored. No scored image, nor a copy of one, is ever a labelled one."""

import math
from pathlib import Path

from semseg_jax.console import warn
from semseg_jax.data import held_out, lists
from semseg_jax.data.domains import Domains
from semseg_jax.data.duplicates import without_copies
from semseg_jax.data.examples import Example, Source
from semseg_jax.data.held_out import History, shuffled
from semseg_jax.data.settings import DataSettings
from semseg_jax.data.synthetic import not_drawn_from
from semseg_jax.errors import require, some

Keyed = dict[str, Example]
Roles = dict[str, Keyed]  # labeled, synthetic, unlabeled, and each of SCORED

SCORED = ("test", "withheld", "val")  # The first of these that has images gives the final score.


def assign_roles(source: Source, domains: Domains, seed: int, history: History) -> Roles:
    if source.target and domains.target:
        roles = _across_domains(source, domains.data, source.target, domains.target, seed, history)
    else:
        roles = _within_domain(source, domains.data, seed, history)
    split, deployed = domains.deployed.eval_split, source.target or source
    scored = {
        "val": roles["val"],
        "test": deployed.keyed("test") if split == "test" else {},
        "withheld": _masked(roles["unlabeled"]) if split == "withheld" else {},
    }
    return {
        "labeled": roles["labeled"],
        "synthetic": not_drawn_from(source.keyed("synthetic"), [e for role in scored.values() for e in role.values()]),
        "unlabeled": roles["unlabeled"],
        **scored,
    }


def in_use(unlabeled: Keyed, settings: DataSettings, seed: int) -> Keyed:
    chosen = set(shuffled(unlabeled, seed)[: settings.max_unlabeled or None])
    return {key: example for key, example in unlabeled.items() if key in chosen}


def _within_domain(
    source: Source, settings: DataSettings, seed: int, history: History, val: Keyed | None = None
) -> Roles:
    train = source.keyed("train")
    masked, listed = _masked(train), set()
    if settings.labeled_list:
        names = [example.name for example in masked.values()]
        wanted = lists.select(Path(settings.labeled_list), "data.labeled_list", names, "training images with masks")
        listed = {key for key, example in masked.items() if example.name in wanted}
    val = val or source.keyed("val")
    if not val:
        val = {key: masked[key] for key in sorted(held_out.choose(masked, settings, listed, history))}

    def unseen(examples: Keyed) -> Keyed:
        """A published split stays as it is. A user's folders often hold a photo twice."""
        examples = {key: example for key, example in examples.items() if key not in val}
        return without_copies(examples, val.values()) if settings.name == "folder" else examples

    candidates = list(unseen(masked))
    # The tolerance keeps 0.29 x 100 from being rounded down to 28.
    count = max(math.floor(settings.labeled_fraction * len(candidates) + 1e-9), 1)
    chosen = listed.intersection(candidates) if listed else set(shuffled(candidates, seed)[:count])
    require(chosen, "No labelled image is left to train on. Add masks, or check data.labeled_list and data.val_images.")
    unlabeled = unseen({key: example for key, example in train.items() if key not in chosen})
    unlabeled |= without_copies(source.keyed("extra"), [*source.train, *source.val, *source.test])
    return {"labeled": {key: e for key, e in masked.items() if key in chosen}, "unlabeled": unlabeled, "val": val}


def _across_domains(
    source: Source, data: DataSettings, target: Source, settings: DataSettings, seed: int, history: History
) -> Roles:
    """The source gives the labelled images and the target all others. If it has no `val`, that is the source's."""
    train, val = target.keyed("train"), target.keyed("val")
    if not (val or target.test):  # Its masks serve for nothing but scoring, so all of a few are taken.
        count = max(round(settings.val_fraction * len(train)), 1)
        val = {key: train[key] for key in sorted(shuffled(_masked(train), "val")[:count])}
    roles, scored = _within_domain(source, data, seed, history, val), [*val.values(), *target.test]
    labeled = without_copies(roles["labeled"], scored)
    require(labeled, "Every labelled image is among those that the target is scored on. Give each domain its own.")
    # A target that holds every labelled image is a whole data set, and means the rest of it.
    if (own := without_copies(labeled, train.values())) and len(own) < len(labeled):
        shared = [example.name for key, example in labeled.items() if key not in own]
        warn(f"{len(shared)} images are in both domains, and count as the target's, without masks: {some(shared, 3)}.")
        labeled = own
    unlabeled = train | without_copies(target.keyed("extra"), target.train)
    unlabeled = without_copies(unlabeled, [*labeled.values(), *roles["val"].values(), *target.test])
    return {"labeled": labeled, "unlabeled": unlabeled, "val": roles["val"]}


def _masked(examples: Keyed) -> Keyed:
    return {key: example for key, example in examples.items() if example.has_mask}
