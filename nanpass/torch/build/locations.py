"""A call's place in the user's code, as a location and as attributes."""

from functools import lru_cache
from pathlib import Path
from types import CodeType

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.ir import metadata
from nanpass.ir.build.attributes import i64_attribute
from nanpass.ir.exact import FileRangeLoc
from nanpass.torch import internals
from nanpass.torch.build.emitter import text
from nanpass.torch.record.names import Names
from nanpass.torch.record.stacks import Frame, Stack, Stacks

_OWN_FOLDER = str(Path(__file__).parents[1] / "_")[:-1]

Annotations = tuple[builtin.LocationAttr, dict[str, Attribute]]


class Locations:
    def __init__(self, stacks: Stacks, names: Names) -> None:
        self._stacks, self._names = stacks, names
        self._known: dict[object, Annotations] = {}
        self._chains: dict[tuple[int, int, int], builtin.LocationAttr] = {}
        self._sites: dict[object, int] = {}

    def of(self, stack: Stack) -> Annotations:
        source = self._stacks.source(stack)
        kind = (self._names.scope(source.module), source.is_backward)
        key = (_identities(source.frames), kind)
        if key not in self._known:
            site = self._sites.setdefault((_identities(source.inside_checkpoint), kind), len(self._sites))
            attributes = {metadata.SITE: i64_attribute(site)}
            if kind[0] is not None:
                attributes[metadata.SCOPE] = text(kind[0])
            if source.is_backward:
                attributes[metadata.BACKWARD] = builtin.UnitAttr()
            self._known[key] = self._location(source.frames), attributes
        return self._known[key]

    def _location(self, frames: tuple[Frame, ...]) -> builtin.LocationAttr:
        """Built from the outside in, so that calls share their callers."""
        location: builtin.LocationAttr = builtin.UNKNOWN_LOC
        for code, offset in reversed(frames):
            key = (id(code), offset, id(location))
            if key not in self._chains:
                place = _place(code, offset)
                if place is not None and location is not builtin.UNKNOWN_LOC:
                    self._chains[key] = builtin.CallSiteLoc(place, location)
                else:
                    self._chains[key] = place or location
            location = self._chains[key]
        return location


def _identities(frames: tuple[Frame, ...]) -> tuple[tuple[int, int], ...]:
    """A code object is slow to hash, and equals one with the same text from another file."""
    return tuple((id(code), offset) for code, offset in frames)


def _place(code: CodeType, offset: int) -> FileRangeLoc | None:
    if internals.is_plumbing(code) or code.co_filename.startswith(_OWN_FOLDER):
        return None
    line, end_line, column, end_column = _positions(code)[offset // 2]
    if line is None:
        return None
    return FileRangeLoc(text(code.co_filename), line, column or 0, (end_line or line, end_column or 0))


@lru_cache(1024)
def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())
