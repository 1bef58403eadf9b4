"""Where the dialects' tables are registered. `import nanpass` fills it, so it imports nothing slow."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

# Each is given a dialect's name. If it has that dialect, it loads the table and gives its rows by op name.
LOADERS: list[Callable[[str], Mapping[str, Any] | None]] = []


@cache
def rows_of(dialect: str) -> Mapping[str, Any]:
    return next((rows for load in LOADERS if (rows := load(dialect)) is not None), {})
