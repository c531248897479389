"""From a requested config to a run: a new one, or the one that the work directory already holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from semseg_jax import devices
from semseg_jax.console import warn
from semseg_jax.data import dataset, lists
from semseg_jax.data.settings import PATH_KEYS, DataSettings
from semseg_jax.data.sources import open_source
from semseg_jax.errors import require
from semseg_jax.models.pretrained import is_file_name
from semseg_jax.models.segmenter import BACKBONES
from semseg_jax.settings import flatten, from_section, nest
from semseg_jax.training.run import Run
from semseg_jax.training.settings import FREE_KEYS
from semseg_jax.training.workdir import Workdir

Flat = dict[str, Any]

PATHS = tuple(f"data.{key}" for key in PATH_KEYS)


def resolve(requested: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each `auto`, and makes paths absolute, so that the config means the same from anywhere."""
    flat = flatten(requested)
    if flat["train.precision"] == "auto":
        flat["train.precision"] = devices.fastest_precision()
    if flat["model.weights"] == "auto":
        flat["model.weights"] = BACKBONES[flat["model.backbone"]].weights
    maybe_files = {"model.weights": is_file_name, "data.classes": lists.is_class_file}
    for key in (*PATHS, *(key for key, is_file in maybe_files.items() if is_file(flat[key]))):
        flat[key] = flat[key] and str(Path(flat[key]).expanduser().resolve())
    return nest(flat)


def start(requested: Mapping[str, Any], workdir: Workdir, with_unlabeled: bool) -> Run:
    config = resolve(requested)
    _check_batch_size(config["train"]["batch_size"])
    if workdir.has_run():
        return _resume(flatten(requested), flatten(config), workdir, with_unlabeled)
    data = dataset.prepare(from_section(DataSettings, config["data"]), config["seed"], with_unlabeled)
    automatic = [key for key, value in flatten(requested).items() if value == "auto"]
    workdir.store(config, {"auto": automatic, **data.to_json()})
    return Run(config, workdir, data)


def _resume(requested: Flat, wanted: Flat, workdir: Workdir, with_unlabeled: bool) -> Run:
    config, record = workdir.stored()
    stored = flatten(config)
    wanted |= {key: stored[key] for key in record["auto"] if requested[key] == "auto"}
    changed = [key for key in wanted if key in stored and wanted[key] != stored[key]]
    moved = [key for key in changed if key in PATHS]
    reopened = record.pop("open_keys", ())
    free = {*(f"train.{key}" for key in FREE_KEYS), *reopened}

    def refuse(keys: list[str]) -> None:
        workdir.refuse([f"{key} was {stored[key]!r}, and is now {wanted[key]!r}" for key in keys])

    refuse([key for key in changed if key not in free and key not in moved])
    config = nest(wanted)
    settings = from_section(DataSettings, config["data"])
    source = open_source(settings)
    roles = dataset.assign_roles(source, settings, config["seed"], with_unlabeled)
    differing = [role for role, files in record["files"].items() if set(files) != set(roles[role])]
    if differing:
        refuse(moved)
    if settings.labeled_list and "labeled" in differing:
        workdir.refuse([f"data.labeled_list now selects other images: {settings.labeled_list}"])
    if settings.classes and list(lists.class_names(settings.classes)) != record["classes"]["names"]:
        workdir.refuse([f"data.classes now holds other names: {settings.classes}"])
    data = dataset.reopen(settings, source, record, record["files"])
    if differing:
        warn("files were added since this run began. It keeps to its own; to use them, train in another --workdir.")
    if changed or reopened:
        workdir.store(config, record)
    return Run(config, workdir, data)


def _check_batch_size(size: int) -> None:
    count = jax.device_count()
    fitting = sorted({max(size // count, 1) * count, (size // count + 1) * count})
    require(
        size % count == 0,
        f"train.batch_size={size} cannot be split over {count} devices. Set it to {' or '.join(map(str, fitting))}.",
    )
