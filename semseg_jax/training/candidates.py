"""The images that `suggest` may choose from, under names at which a draft replaces none of the user's files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from semseg_jax.data.domains import TARGET, Domains
from semseg_jax.data.duplicates import same_bytes, without_copies
from semseg_jax.data.examples import Example, FileExample
from semseg_jax.data.held_out import History
from semseg_jax.data.roles import assign_roles
from semseg_jax.data.sources import folder


def of_run(config: Mapping[str, Any], record: Mapping[str, Any], images: Path | None) -> dict[str, Example]:
    """Those without a mask as the folders are now: the run's own, or those in `images`."""
    domains = Domains.of(config)
    source, settings = domains.open(), domains.deployed
    roles = assign_roles(source, domains, config["seed"], History(record["files"]["val"]))
    # A public data set's masks are only withheld, but a user's own are never drafted again.
    known = [
        e
        for key, e in source.everything().items()
        if e.has_mask and (settings.name == "folder" or key not in roles["unlabeled"])
    ]
    if images:
        return of_folder(images, Path(settings.images), known, Path(settings.masks))
    other = f"{Path(settings.unlabeled).name}/"
    named = {other * key.removeprefix(TARGET).startswith("extra/") + e.name: e for key, e in roles["unlabeled"].items()}
    return _distinct(named, known)


def of_folder(
    images: Path, own: Path | None = None, known: Iterable[Example] = (), *outside: Path
) -> dict[str, Example]:
    """Images from outside the run's `own` folder may have the names of others, so they get a subfolder."""
    images = images.resolve()
    is_inside = own and own.is_absolute() and images.is_relative_to(own)
    prefix = images.relative_to(own) if own and is_inside else Path(images.name)
    return _distinct({(prefix / e.name).as_posix(): e for e in folder.unlabeled(images, "--images", outside)}, known)


def draft_ending(config: Mapping[str, Any]) -> str:
    """Among the photos, a mask needs a mark."""
    settings = Domains.of(config).deployed
    return "_mask" if settings.masks and settings.masks == settings.images else ""


def _distinct(named: dict[str, Example], known: Iterable[Example]) -> dict[str, Example]:
    known = list(known)
    masks = {example.mask_path for example in known if isinstance(example, FileExample)}
    again = {example for group in same_bytes(named.values()) for example in group[1:]}
    fresh = without_copies(named, known).items()
    return {name: e for name, e in fresh if e not in again and getattr(e, "image_path", name) not in masks}
