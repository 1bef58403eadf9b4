"""The rows of the dialects `aten` and `eager`. Any ATen operator has one."""

from collections.abc import Iterator, Mapping
from functools import cache

from xdsl.ir import Operation

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.semantics.roles import Role
from nanpass.torch.functions import FUNCTIONS
from nanpass.torch.replay import eager
from nanpass.torch.replay.across import across
from nanpass.torch.replay.elementwise import elementwise
from nanpass.torch.replay.fused import fused
from nanpass.torch.replay.kernels import AtenKernel, Described
from nanpass.torch.replay.sizes import allocations


def _describe(op: Operation) -> Described:
    kernel = AtenKernel(op)
    if not op.operands and len(op.results) == 1:
        return Role.CONSTANT, Primitive(Role.CONSTANT, kernel.single)
    return elementwise(kernel) or across(kernel) or (Role.OPAQUE, fused(kernel))


def _prepare(op: Operation) -> Primitive | Routine:
    return _describe(op)[1]


@cache
def _aten_row(name: str) -> Row:
    function, _ = FUNCTIONS.get(name.removeprefix("aten.").removesuffix("_"), (None, None))
    return Row(lambda op: _describe(op)[0], _prepare, function=function, allocations=allocations)


class _Rows(Mapping[str, Row]):
    """ATen's operators are not listed."""

    def __getitem__(self, name: str) -> Row:
        return _aten_row(name) if name.startswith("aten.") else eager.ROWS[name]

    def __iter__(self) -> Iterator[str]:
        return iter(eager.ROWS)

    def __len__(self) -> int:
        return len(eager.ROWS)


ROWS = _Rows()
