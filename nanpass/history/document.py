"""A history as JSON, for a report and a saved step. docs/history.md gives the format."""

import math
from typing import Any

import numpy as np

from nanpass.history.series import History, Kind, Series

_BAD = "bad"


def to_document(history: History) -> dict[str, Any]:
    series = [
        {
            "name": it.name,
            "kind": it.kind.value,
            "shape": it.shape,
            "values": [*map(_written, it.values.tolist())],
        }
        for it in history.series
    ]
    return {"steps": history.steps.tolist(), "series": series}


def _written(value: float) -> float | str | None:
    return None if math.isnan(value) else _BAD if math.isinf(value) else value


def from_document(document: object) -> History:
    """Raises `ValueError` if it is damaged. A series of a kind that a later release has added is left out."""
    match document:
        case {"steps": list(steps), "series": list(series)} if len(steps) > 1 and _are_counts(steps):
            if steps == sorted(set(steps)):
                read = (_series(it, len(steps)) for it in series)
                return History(np.array(steps), tuple(it for it in read if it is not None))
    raise ValueError("a field is missing or has the wrong type")


def _series(document: object, length: int) -> Series | None:
    match document:
        case {"name": str(name), "kind": str(kind), "shape": list(shape), "values": list(values)}:
            if _are_counts(shape) and len(values) == length:
                numbers = np.array([*map(_read, values)], float)
                return Series(name, Kind(kind), tuple(shape), numbers) if kind in list(Kind) else None
    raise ValueError("a series is incomplete")


def _read(value: object) -> float:
    if value is None or value == _BAD:
        return math.nan if value is None else math.inf
    if not isinstance(value, float | int) or not 0 <= value <= np.finfo(float).max.item():
        raise ValueError("a value is no magnitude")
    return value


def _are_counts(items: list[object]) -> bool:
    return all(type(item) is int and 0 <= item < 2**62 for item in items)
