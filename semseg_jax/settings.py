"""A config section is a frozen dataclass: its fields that have defaults are the section's keys."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, TypeVar

from flax import traverse_util

from semseg_jax.errors import UserError

T = TypeVar("T")
Config = Mapping[str, Any]  # a checked one, as plain values by section


def defaults_of(cls: Any) -> dict[str, Any]:
    fields = {f.name: f.default for f in dataclasses.fields(cls) if f.default is not dataclasses.MISSING}
    return {name: vars(value).copy() if dataclasses.is_dataclass(value) else value for name, value in fields.items()}


def from_section(cls: type[T], section: Mapping[str, Any], **others: Any) -> T:
    """Builds `cls` from a config section or its JSON form. `others` are the fields that are not settings."""
    values = {}
    for name, value in section.items():
        default: Any = getattr(cls, name)
        if dataclasses.is_dataclass(default):
            try:
                value = from_section(type(default), value)
            except UserError as error:
                raise UserError(f"In {name}: {error}") from error
        values[name] = tuple(value) if isinstance(value, list) else value
    return cls(**values, **others)


def check_section(cls: Any, section: Mapping[str, Any]) -> None:
    """Runs the checks in the class's `__post_init__`, which read only settings."""
    from_section(cls, section, **{f.name: None for f in dataclasses.fields(cls) if f.default is dataclasses.MISSING})


def flatten(config: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys, with values as JSON would give them back."""
    return dict(traverse_util.flatten_dict(json.loads(json.dumps(config)), sep="."))


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    return dict(traverse_util.unflatten_dict(flat, sep="."))
