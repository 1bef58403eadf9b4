"""How a user names a place in the source, a layer or a result."""

import re
from collections.abc import Iterable


def names_place(pattern: str, locations: Iterable[str]) -> bool:
    """`net.py`, `net.py:6` and `net.py:6:4` all name `src/net.py:6:4`."""
    return any(map(re.compile(rf"(^|[/\\]){re.escape(pattern)}(:\d+){{0,2}}$").search, locations))


def names_scope(pattern: str, scope: str | None) -> bool:
    """Whole names, anywhere in the scope. A number names a layer only from the top: `0` is not `block.0`."""
    start = "^" if pattern[:1].isdigit() else "(^|[/.])"
    return bool(pattern and scope and re.search(rf"{start}{re.escape(pattern)}($|[/.])", scope))


def names_result(pattern: str, name: str) -> bool:
    """`result[1]` names `result[1]['loss']` too. Either kind of quote will do."""
    pattern = pattern.replace('"', "'")
    is_path = re.match(r"result[\[. ]", pattern) is not None
    return is_path and re.match(rf"{re.escape(pattern)}($|[\[.])", name) is not None
