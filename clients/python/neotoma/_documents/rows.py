"""The rows of an SQL query as JSON. SQL can make values that no entity holds."""

import json
import math
from collections.abc import Mapping
from datetime import time
from typing import Any
from uuid import UUID


def row_document(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _cell(value) for name, value in row.items()}


def _cell(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # JSON has no number for Infinity or NaN.
    if isinstance(value, time | UUID):
        return str(value)
    if isinstance(value, dict):
        return row_document(value)
    if hasattr(value, "months"):  # An interval, whose parts do not convert to each other.
        return {"months": value.months, "days": value.days, "seconds": value.nanoseconds / 1e9}
    return list(map(_cell, value)) if isinstance(value, list | tuple) else value
