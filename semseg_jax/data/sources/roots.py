"""Finding a data set under `data.root`."""

from pathlib import Path

from semseg_jax.data.settings import DataSettings
from semseg_jax.errors import UserError, require
from semseg_jax.storage import cache_folder


def root_of(settings: DataSettings) -> Path:
    if not settings.root:
        return cache_folder() / "data"
    require(Path(settings.root).is_dir(), f"data.root: there is no folder {settings.root}. Check the path.")
    return Path(settings.root)


def search(root: Path, marker: str, *places: str) -> Path | None:
    """The first of `root` and its subfolders `places` that holds `marker`."""
    return next((folder for folder in (root, *(root / place for place in places)) if (folder / marker).exists()), None)


def locate(settings: DataSettings, marker: str, places: tuple[str, ...], how_to_get: str) -> Path:
    root = root_of(settings)
    found = search(root, marker, *places)
    if found is None:
        raise UserError(
            f"There is no {marker} folder in {root} or {root / places[0]}. {how_to_get}, "
            f"and set data.root to the folder that holds {marker}."
        )
    return found
