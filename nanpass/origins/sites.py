"""Where in a run something happened."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from xdsl.ir import BlockArgument, Operation

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import role_of
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_function
from nanpass.ir.locations import Place, argument_place, file_place, is_in_library, source_places
from nanpass.ir.ops import op_name
from nanpass.ir.triton.types import kernel_of
from nanpass.origins.name_stacks import function_called, is_recomputed, scope_of
from nanpass.origins.slopes import is_derivative
from nanpass.scalars.elements import DType
from nanpass.semantics.roles import Role

# The ops whose text shows a scalar body that a finding should point into.
_SHOWS_BODY = (
    *("linalg.generic", "linalg.map", "linalg.reduce", "tensor.generate", "tensor.pad"),
    *("tt.reduce", "tt.scan", "tt.map_elementwise"),
)


@dataclass(frozen=True)
class Site:
    """An op under one call path, or an argument of the entry, which `op` then is."""

    op: Operation = field(compare=False)
    calls: tuple[Operation, ...] = field(default=(), compare=False)
    argument: BlockArgument | None = field(default=None, compare=False)
    reader: "Site | None" = field(default=None, compare=False)
    """Of a constant: the op that first read the element. JAX gives a constant no location of its own."""
    _identity: tuple[object, ...] = field(init=False, repr=False)
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        own = () if self.argument is None else (self.argument,)
        object.__setattr__(self, "_identity", (*map(_identity, (self.op, *self.calls)), *own))
        object.__setattr__(self, "_hash", hash(self._identity))

    def __hash__(self) -> int:
        return self._hash

    @staticmethod
    def running(machine: Machine) -> "Site":
        op = machine.step.op
        host = host_of(op)
        return Site(op if op_name(host) in _SHOWS_BODY else host, machine.calls)

    @property
    def name(self) -> str:
        return decoded(self.op, metadata.NAME, op_name(self.op)) if self.argument is None else "argument"

    @cached_property
    def within(self) -> str | None:
        """The larger op that this one is a part of."""
        host = host_of(self.op)
        return decoded(self.op, metadata.WITHIN, self.kernel or (None if host is self.op else op_name(host)))

    @cached_property
    def kernel(self) -> str | None:
        """The name of the Triton kernel that the op is in. Its arrays then span many programs."""
        kernel = kernel_of(self.op)
        return None if kernel is None else decoded(kernel, metadata.NAME, None)

    @property
    def rank(self) -> int | None:
        outermost = next(iter(self.calls), self.op)
        function = outermost if self.argument is not None else outermost.parent_op()
        return None if function is None else decoded(function, metadata.RANK, None)

    def source_places(self) -> tuple[Place, ...]:
        """Innermost first, through the call sites."""
        return self._source_places

    @cached_property
    def _source_places(self) -> tuple[Place, ...]:
        if self.argument is not None:
            locations = [self.argument.location]
        else:
            locations = [op.location for op in self._path()]
        in_file = {place.file for place in self.file_places()}
        places = (place for location in locations for place in source_places(location))
        return tuple(dict.fromkeys(place for place in places if place.file not in in_file))

    def file_places(self) -> tuple[Place, ...]:
        return self._file_places

    @cached_property
    def _file_places(self) -> tuple[Place, ...]:
        own = file_place(self.op) if self.argument is None else argument_place(self.argument)
        return tuple(dict.fromkeys(filter(None, (own, *map(file_place, reversed(self.calls))))))

    @property
    def file_place(self) -> Place | None:
        return next(iter(self.file_places()), None)

    @cached_property
    def locations(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(str, (*self.source_places(), *self.file_places()))))

    @cached_property
    def call(self) -> Place | None:
        """The expression that the user wrote. All the ops of one library function have the same."""
        return call_place(self.source_places())

    @cached_property
    def functions(self) -> tuple[str, ...]:
        """The library functions that the op is inside, outermost first, as far as their names are known."""
        names: list[str | None] = []
        for op in self._path():
            places = list(source_places(op.location))
            names.append(function_called(op))
            names += (place.function for place in takewhile(is_in_library, places))
            if call_place(places) is not None:
                return tuple(name for name in reversed(names) if name)
        # Without a line of the user's, a jitted function may be the user's own.
        return tuple(it.function for it in reversed(self.source_places()) if it.function)

    def stated(self, key: str) -> Any:
        """The `metadata` on the op, or on a call that it is inside."""
        return next((decoded(op, key) for op in self._path() if key in op.attributes), None)

    @cached_property
    def is_backward(self) -> bool:
        """Whether the op belongs to a gradient's backward pass."""
        return any(metadata.BACKWARD in op.attributes for op in self._path()) or is_derivative(
            self._named_path()
        )

    @property
    def is_recomputed(self) -> bool:
        return self.argument is None and is_recomputed(self._named_path())

    @cached_property
    def scope(self) -> str | None:
        """The layer, as the user's framework names it."""
        if self.argument is not None:
            return None
        path = list(self._path())
        in_attributes = (decoded(op, metadata.SCOPE, None) for op in (*path, host_of(self.op)))
        return next(filter(None, in_attributes), None) or scope_of(self._named_path())

    def _named_path(self) -> list[Operation]:
        """The ops whose names make up JAX's name stack. It gives none to a constant or a scalar body."""
        if self.reader is not None:
            return self.reader._named_path()
        return [host_of(self.op), *reversed(self.calls)]

    def _path(self) -> Iterator[Operation]:
        if self.reader is not None and self.reader.source_places():
            yield from self.reader._path()
            return
        yield self.op
        if next(source_places(self.op.location), None) is None:
            yield host_of(self.op)
        yield from reversed(self.calls)


class Occurrence(NamedTuple):
    """One element of one run of a primitive. It holds no tensor, and is enough to find that run again."""

    site: Site
    iterations: tuple[int, ...]
    device: int | None
    role: Role
    shape: tuple[int, ...]
    dtype: DType
    at: tuple[int, ...]
    operands: tuple[bytes, ...]
    """The elements that gave it, if the primitive works element by element."""
    operand: int | None = None
    """Which of those is meant, if it is not the result."""


def call_place(places: Iterable[Place]) -> Place | None:
    return next((place for place in places if not is_in_library(place)), None)


def _identity(op: Operation) -> object:
    return (op_name(op), decoded(op, metadata.SITE)) if metadata.SITE in op.attributes else op


def host_of(op: Operation) -> Operation:
    """The outermost op that runs `op` as part of a scalar body; without one, `op` itself."""
    host = op
    outer: Operation | None = op
    while outer is not None and not is_function(outer):
        if role_of(outer) is not Role.CONTROL:
            host = outer
        outer = outer.parent_op()
    return host
