"""JSON for values that have been through the database."""

import json
from typing import Any

import orjson


def dump_json(value: Any, option: int) -> bytes:
    try:
        return orjson.dumps(value, option=option)
    except TypeError:  # PostgreSQL gives 1e30 back as a whole number, too large for orjson
        return json.dumps(value, default=str, sort_keys=bool(option & orjson.OPT_SORT_KEYS)).encode()
