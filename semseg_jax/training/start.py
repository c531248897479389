"""From a requested config to a run's settings and data: new ones, or those that the work directory already holds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from semseg_jax import devices
from semseg_jax.console import warn
from semseg_jax.data import dataset, lists
from semseg_jax.data.domains import Domains
from semseg_jax.data.roles import SCORED, assign_roles
from semseg_jax.data.settings import PATH_KEYS
from semseg_jax.models.pretrained import is_file_name
from semseg_jax.models.segmenter import BACKBONES
from semseg_jax.settings import flatten, nest
from semseg_jax.training.settings import FREE_KEYS
from semseg_jax.training.workdir import Workdir

Flat = dict[str, Any]

PATHS = tuple(f"{section}.{key}" for section in ("data", "target") for key in PATH_KEYS)
LISTS = {  # and the role that each fills
    "data.train_list": "labeled",
    "target.train_list": "unlabeled",
    **{f"{section}.{role}_list": role for section in ("data", "target") for role in ("val", "test")},
}


def sized_for(requested: Mapping[str, Any], workdir: Workdir | None = None) -> str:
    """A run keeps the size that it began with, on any device."""
    chosen: str = requested["train"]["sized_for"]
    if chosen == "auto" and workdir and workdir.has_run():
        chosen = workdir.stored()[0]["train"]["sized_for"]
    return chosen if chosen != "auto" else "cpu" if jax.default_backend() == "cpu" else "accelerator"


def _resolve(requested: Mapping[str, Any], method_paths: Sequence[str]) -> dict[str, Any]:
    """Replaces each `auto`, and makes paths absolute, so that the config means the same from anywhere."""
    flat = flatten(requested) | {"train.sized_for": sized_for(requested)}
    if flat["train.precision"] == "auto":
        flat["train.precision"] = devices.fastest_precision()
    if flat["model.weights"] == "auto":
        flat["model.weights"] = BACKBONES[flat["model.backbone"]].weights
    maybe_files = {
        "model.weights": is_file_name,
        "data.classes": lists.is_class_file,
        "target.classes": lists.is_class_file,
    }
    files = [key for key, is_file in maybe_files.items() if is_file(flat[key])]
    own = [f"{flat['method.name']}.{key}" for key in method_paths]  # Where one names no file, it is a name.
    for key in (*PATHS, *files, *(key for key in own if Path(flat[key]).expanduser().exists())):
        flat[key] = flat[key] and str(Path(flat[key]).expanduser().resolve())
    return nest(flat)


class Plan(NamedTuple):
    config: dict[str, Any]
    dataset: dataset.Dataset
    record: dict[str, Any]  # for run.json


def plan(
    requested: Mapping[str, Any], workdir: Workdir | None, with_unlabeled: bool, method_paths: Sequence[str]
) -> Plan:
    """Checks the settings and the files, and writes nothing to the work directory."""
    config = _resolve(requested, method_paths)
    devices.check_batch_size(config["train"]["batch_size"])
    if config["model"]["frozen"] and config["model"]["weights"] == "none":
        warn("the backbone is frozen at random weights, so little can be learned. Set model.frozen=false.")
    if workdir and workdir.has_run():
        return _resume(flatten(requested), flatten(config), workdir, with_unlabeled)
    data = dataset.prepare(Domains.of(config), config["seed"], with_unlabeled)
    automatic = [key for key, value in flatten(requested).items() if value == "auto"]
    return Plan(config, data, {"auto": automatic, **data.to_json()})


def _resume(requested: Flat, wanted: Flat, workdir: Workdir, with_unlabeled: bool) -> Plan:
    config, record = workdir.stored()
    stored, files = flatten(config), record["files"]
    wanted |= {key: stored[key] for key in record["auto"] if requested[key] == "auto"}
    free = {*(f"train.{key}" for key in FREE_KEYS), *record.pop("open_keys", ())}
    changed = [key for key in wanted if key in stored and wanted[key] != stored[key] and key not in free]
    moved = [key for key in changed if key in PATHS or _is_moved_file(stored[key], wanted[key])]

    def refuse(keys: list[str]) -> None:
        workdir.refuse([f"{key} was {stored[key]!r}, and is now {wanted[key]!r}" for key in keys])

    refuse([key for key in changed if key not in moved])
    config = nest(wanted)
    domains = Domains.of(config)
    source, settings = domains.open(), domains.data
    roles = assign_roles(source, domains, config["seed"], with_unlabeled)
    differs = any(files[role].keys() != roles[role].keys() for role in files)
    if differs:
        refuse(moved)
    if settings.labeled_list and roles["labeled"].keys() - files["val"].keys() != files["labeled"].keys():
        workdir.refuse([f"data.labeled_list now selects other images: {settings.labeled_list}"])
    for key, role in LISTS.items():
        # Images that a training list has gained are treated as added files are.
        lost, gained = files[role].keys() - roles[role].keys(), roles[role].keys() - files[role].keys()
        if wanted[key] and (lost or (gained and role in SCORED)):
            workdir.refuse([f"{key} now selects other images: {wanted[key]}"])
    if settings.classes and list(lists.class_names(settings.classes)) != record["classes"]["names"]:
        workdir.refuse([f"data.classes now holds other names: {settings.classes}"])
    data = dataset.reopen(source, record, files)
    if differs:
        warn("files were added since this run began. It keeps to its own; to use them, train in another --workdir.")
    return Plan(config, data, record)


def _is_moved_file(old: object, new: object) -> bool:
    """As the file of class names or of weights is when its project's folder is renamed."""
    before, after = Path(str(old)), Path(str(new))
    return before.is_absolute() and after.is_absolute() and before.name == after.name and not before.exists()
