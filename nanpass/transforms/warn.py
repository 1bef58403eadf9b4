"""How a pass warns. Python's logging prints to stderr unless the application says otherwise."""

from collections import defaultdict

from xdsl.ir import Attribute, Operation

from nanpass.ir.locations import describe
from nanpass.ir.types import type_name
from nanpass.terminal import one_line


def warn(pass_name: str, message: str) -> None:
    import logging

    logging.getLogger("nanpass").warning("%s: warning: %s", pass_name, one_line(message))


class Omissions:
    """What a pass leaves undone. Each reason gives one warning, which names the first place."""

    def __init__(self, pass_name: str) -> None:
        self._pass_name = pass_name
        self._places: dict[str, dict[Operation, None]] = defaultdict(dict)
        self._types: dict[str, Attribute] = {}

    def add(self, op: Operation, reason: str) -> None:
        self._places[reason][op] = None

    def add_type(self, op: Operation, type_: Attribute, consequence: str) -> None:
        """Types that differ only in their parameters share a warning."""
        first = self._types.setdefault(type_name(type_), type_)
        self.add(op, f"nanpass cannot see into types such as {first}, so {consequence}")

    def warn(self) -> None:
        for reason, (first, *others) in self._places.items():
            more = f" and {len(others)} more" if others else ""
            warn(self._pass_name, f"{describe(first)}{more}: {reason}")
