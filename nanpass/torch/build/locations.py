"""A call's place in the user's code, as a location and as attributes."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.ir import metadata
from nanpass.ir.build.attributes import i64_attribute
from nanpass.ir.exact import FileRangeLoc
from nanpass.ir.locations import Place, is_in_library
from nanpass.torch import internals
from nanpass.torch.build.emitter import text
from nanpass.torch.expand.layers import Layers
from nanpass.torch.graphs import SourceLine, source_lines
from nanpass.torch.record.names import Names
from nanpass.torch.record.stacks import CallSource, Frame, Stack, Stacks

_OWN_FOLDER = str(Path(__file__).parents[2] / "_")[:-1]
_TRACED = "<eval_with_key>"

Annotations = tuple[builtin.LocationAttr, dict[str, Attribute]]


class Locations:
    def __init__(self, stacks: Stacks, names: Names) -> None:
        self._stacks, self._names = stacks, names
        self._known: dict[object, Annotations] = {}
        self._chains: dict[tuple[int, int, int], builtin.LocationAttr] = {}
        self._sites: dict[object, int] = {}
        self._lines: dict[tuple[int, int], list[Frame]] = {}
        self._layers = Layers(names)

    def of(self, stack: Stack) -> Annotations:
        source = self._stacks.source(stack)
        if any(code.co_filename.startswith(_TRACED) for code, _ in source.frames):
            source = source._replace(
                frames=tuple(each for frame in source.frames for each in self._untraced(frame))
            )
        kind = (stack.scope or self._scope(source), source.is_backward)
        key = (identities(source.frames), kind)
        if key not in self._known:
            site = self._sites.setdefault((identities(source.inside_checkpoint), kind), len(self._sites))
            attributes = {metadata.SITE: i64_attribute(site)}
            if kind[0] is not None:
                attributes[metadata.SCOPE] = text(kind[0])
            if source.is_backward:
                attributes[metadata.BACKWARD] = builtin.UnitAttr()
            self._known[key] = self._location(source.frames), attributes
        return self._known[key]

    def _scope(self, source: CallSource) -> str | None:
        innermost = next((code for code, _ in source.frames if not internals.is_plumbing(code)), None)
        layers = self._layers.at(innermost) if isinstance(innermost, SourceLine) else []
        return layers[0] or None if len(layers) == 1 else self._names.scope(source.module)

    def _untraced(self, frame: Frame) -> Sequence[Frame]:
        """A back end other than Inductor runs the graph's own Python, whose nodes know their lines."""
        code, offset = frame
        if isinstance(code, SourceLine) or not code.co_filename.startswith(_TRACED):
            return [frame]
        if (id(code), offset) not in self._lines:
            graph, line = self._graphs.get(id(code)), _positions(code)[offset // 2][0]
            node = graph and line and internals.node_at(graph, line)
            self._lines[id(code), offset] = [(each, 0) for each in source_lines(node)] if node else []
        return self._lines[id(code), offset]

    @cached_property
    def _graphs(self) -> dict[int, Any]:
        return {id(getattr(type(each).forward, "__code__", None)): each for each in internals.graph_modules()}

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


def identities(frames: tuple[Frame, ...]) -> tuple[tuple[int, int], ...]:
    """A code object is slow to hash, and equals one with the same text from another file."""
    return tuple((id(code), offset) for code, offset in frames)


def _place(code: CodeType | SourceLine, offset: int) -> builtin.LocationAttr | None:
    if internals.is_plumbing(code) or code.co_filename.startswith(_OWN_FOLDER):
        return None
    if isinstance(code, SourceLine):
        return builtin.FileLineColLoc(text(code.co_filename), builtin.IntAttr(code.line), builtin.IntAttr(0))
    line, end_line, column, end_column = _positions(code)[offset // 2]
    if line is None:
        return None
    place = FileRangeLoc(text(code.co_filename), line, column or 0, (end_line or line, end_column or 0))
    is_library = is_in_library(Place(code.co_filename, line, 0))
    return builtin.NameLoc(text(code.co_qualname), place) if is_library else place


@lru_cache(1024)
def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())
