"""From `--config=FILE --config.key=value ...` to a checked config and a default work directory."""

import hashlib
import importlib.util
import inspect
import re
import runpy
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from semseg_jax.cli.values import parse_value
from semseg_jax.config import check_key, checked, defaults
from semseg_jax.errors import UserError, nearest, require
from semseg_jax.settings import flatten
from semseg_jax.training.settings import FREE_KEYS


def load_config(name: str, arguments: Sequence[str], accelerator: bool = False) -> tuple[dict[str, Any], Path]:
    path, overrides = _find(name), _parse_overrides(arguments)
    config = _run(path, accelerator)
    config.update_from_flattened_dict(overrides)
    return checked(config), Path("runs") / _run_name(path, overrides)


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    package = importlib.util.find_spec("semseg_jax.configs")
    folders = package.submodule_search_locations or [] if package else []
    shipped = {file.stem: file for folder in folders for file in sorted(Path(folder).glob("[!_]*.py"))}
    require(
        name in shipped,
        f"--config: there is no file {name}.{nearest(path.stem, shipped)} Give a path such as configs/quickstart.py"
        + (f", or one of: {', '.join(shipped)}." if shipped else "."),
    )
    return shipped[name]


def _run(path: Path, accelerator: bool) -> ConfigDict:
    """A config that has two sizes takes the argument `accelerator`."""
    try:
        names = runpy.run_path(str(path))
        get_config = names.get("get_config", lambda: None)
        config = get_config(accelerator) if "accelerator" in inspect.signature(get_config).parameters else get_config()
    except Exception as error:  # The file is the user's code.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise UserError(f"{path}{f', line {lines[-1]}' if lines else ''}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path} must define get_config(), which returns a config. See configs/custom.py.")
    return config


def _parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Takes ml-collections' forms: --config.k=v, --config.k v, and --config.k and --noconfig.k for switches."""
    known, overrides, pending = flatten(defaults().to_dict()), {}, list(arguments)
    while pending:
        argument = pending.pop(0)
        match = re.fullmatch(r"(?s)--(no)?config\.([^=]+)(?:=(.*))?", argument)
        if match is None:
            hint = nearest(f"--config.{argument.lstrip('-').partition('=')[0]}", [f"--config.{key}" for key in known])
            raise UserError(f"{argument} is not an option.{hint} Overrides look like --config.train.steps=1000.")
        negated, key, text = match.groups()
        check_key(key)
        if text is None and pending and not negated and not pending[0].startswith("--"):
            text = pending.pop(0)
        if text is None or negated:
            require(isinstance(known[key], bool) and text is None, f"Write {argument} as --config.{key}=VALUE.")
            text = str(not negated)
        overrides[key] = parse_value(key, text, known[key])
    return overrides


def _run_name(config: Path, overrides: Mapping[str, Any]) -> str:
    """Keys that may change on resuming are left out, so that the command finds its run again."""
    tidy = {key: str(Path(v).expanduser()) if isinstance(v, str) else v for key, v in overrides.items()}  # photos/
    kept = sorted(item for item in tidy.items() if item[0].removeprefix("train.") not in FREE_KEYS)
    if not kept:
        return config.stem
    words = "-".join(f"{key.rpartition('.')[2]}={Path(str(value)).name}" for key, value in kept)
    readable = re.sub(r"[^\w.=-]+", "_", words, flags=re.ASCII)[:80]
    return f"{config.stem}-{readable}-{hashlib.sha256(repr(kept).encode()).hexdigest()[:6]}"
