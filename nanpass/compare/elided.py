"""Gives a stage the constants that its dump has left out, from the pipeline's input.

All that an elided constant shows is its type. Those of one type are told apart by the order of their uses,
which passes keep even where they move the constants themselves.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, DenseResourceAttr, ModuleOp
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.accesses import is_buffer, is_empty_tensor
from nanpass.analysis.opaque_types import is_opaque
from nanpass.compare.dump_stages import GIVE_INPUT
from nanpass.errors import ReadError
from nanpass.interpreter.rows import role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.constants import from_array, to_array
from nanpass.ir.exact import ELIDED
from nanpass.ir.ops import all_ops, symbol_references
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import Array, DType, mlir_name
from nanpass.semantics.roles import Role

_Elements = DenseIntOrFPElementsAttr | DenseResourceAttr


class _Constant(NamedTuple):
    op: Operation
    key: str
    attribute: _Elements

    @property
    def is_elided(self) -> bool:
        return isinstance(self.attribute, DenseResourceAttr) and self.attribute.resource_handle.data == ELIDED

    @property
    def form(self) -> tuple[tuple[int, ...], DType]:
        return shape_of(self.attribute.type), dtype_of(self.attribute.type)


def restore(module: ModuleOp, given: ModuleOp | None) -> bool:
    """Whether any was elided."""
    wanted = _by_form([it for it in _constants(module) if it.is_elided])
    if wanted and given is None:
        raise ReadError(f"the dump has left out large constants; {GIVE_INPUT}")
    known = _by_form([it for it in _constants(given) if not it.is_elided]) if wanted and given else {}
    for (shape, dtype), constants in wanted.items():
        arrays = [
            array for it in known.get((shape, dtype), ()) if compact(array := to_array(it.attribute)).size > 1
        ]
        if len(arrays) != len(constants):  # equal ones may have been merged
            arrays = list({array.tobytes(): array for array in arrays}.values())
        if len(arrays) != len(constants):
            raise ReadError(
                f"it has {len(constants):,} elided constants of {mlir_name(dtype)}{list(shape)}, "
                f"and the input has {len(arrays):,}; print it without eliding constants"
            )
        for constant, array in zip(constants, arrays):
            _set(constant, array)
    return bool(wanted)


def foldable(module: ModuleOp) -> int:
    """How many ops make of an array constant another of its type, which a pass may put in its place."""
    constants = {result for it in _constants(module) if it.form[0] for result in it.op.results}
    users = {use.operation for value in constants for use in value.uses}

    def is_known(value: SSAValue) -> bool:
        return isinstance(value.owner, Operation) and (
            role_of(value.owner) is Role.CONSTANT or is_empty_tensor(value)
        )

    return sum(bool(op.results) and all(map(is_known, op.operands)) for op in users)


def _set(constant: _Constant, array: Array) -> None:
    holder = constant.op.properties if constant.key in constant.op.properties else constant.op.attributes
    holder[constant.key] = from_array(array, constant.attribute.type)


def _constants(module: ModuleOp) -> list[_Constant]:
    """Those that are used, in the order of their first uses."""
    ops = all_ops(module)
    positions, named = {op: at for at, op in enumerate(ops)}, defaultdict[str, list[SSAValue]](list)
    for op in ops:
        for reference in symbol_references(op):
            named[reference.root_reference.data] += op.results
    found = []
    for op in ops:
        for key, it in (op.properties | op.attributes).items():
            if isinstance(it, _Elements) and key in ("value", "values", "initial_value"):
                values = [*op.results, *named.get(decoded(op, "sym_name", None), ())]
                if uses := [(positions[user], at) for user, at in _readers(values)]:
                    found.append((min(uses), _Constant(op, key, it)))
    return [constant for _, constant in sorted(found, key=lambda it: it[0])]


def _readers(values: list[SSAValue]) -> Iterator[tuple[Operation, int]]:
    """Past the views, pointers and descriptors of a global."""
    seen = set(values)
    for value in values:
        for use in value.uses:
            op = use.operation
            if (
                op.results
                and not op.regions
                and all(is_buffer(it) or is_opaque(it.type) for it in op.results)
            ):
                values += (it for it in op.results if it not in seen)
                seen.update(op.results)
            else:
                yield op, use.index


def _by_form(constants: list[_Constant]) -> dict[tuple[tuple[int, ...], DType], list[_Constant]]:
    groups = defaultdict(list)
    for constant in constants:
        groups[constant.form].append(constant)
    return groups
