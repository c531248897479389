"""A value as it is typed on the command line."""

import math
import re
from typing import Any

from semseg_jax.errors import UserError

BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", list: "numbers such as (3, 4)"}


def parse_value(key: str, text: str, default: Any) -> Any:
    """`text` as a value of the default's kind."""
    if key.endswith(".ignore"):  # Values may stand apart by spaces too, but a name may hold some.
        items = (item.strip(" '\"") for item in text.strip(" ()[]").split(","))
        return tuple(
            k for item in items for k in (map(int, item.split()) if re.fullmatch(r"(-?\d+(\s+|$))*", item) else [item])
        )
    try:
        return _convert(text, default)
    except (ValueError, KeyError, ZeroDivisionError) as error:
        raise UserError(f"{key} takes {EXPECTED[type(default)]}, not {text!r}.") from error


def _convert(text: str, default: Any) -> Any:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return BOOLEANS[text.strip().lower()]
    if isinstance(default, list):
        return tuple(_convert(item, default[0] if default else 0) for item in re.findall(r"[^\s,()\[\]]+", text))
    if isinstance(default, int):
        return int(text)
    top, _, bottom = text.partition("/")
    number = float(top) / float(bottom or 1)
    if not math.isfinite(number):
        raise ValueError(text)
    return number
