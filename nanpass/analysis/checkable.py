"""Where a check may stand, and which values are defined enough to be looked at."""

from collections.abc import Iterable, Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.accesses import allocates, is_allocation, is_memref, operands_read
from nanpass.analysis.conventions import (
    may_be_initialiser,
    may_have_scalar_body,
)
from nanpass.analysis.library_calls import is_plain_call
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.redundancy import masked_op
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import enum_case
from nanpass.ir.extract import captured, reachable
from nanpass.ir.functions import References, is_function, is_public
from nanpass.ir.ops import children, walk
from nanpass.ir.types import optional_dtype
from nanpass.scalars.elements import can_be_bad
from nanpass.semantics.roles import Role


def may_be_bad(value: SSAValue) -> bool:
    """Whether the value's type has a NaN or an inf."""
    return holds_floats(value.type) and ((dtype := optional_dtype(value.type)) is None or can_be_bad(dtype))


def has_scalar_body(op: Operation) -> bool:
    """Whether the op applies its regions element by element, as a linalg op, a reduction or a sort does."""
    if not op.regions:
        return False
    if (role := role_of(op)) is Role.UNKNOWN:
        return may_have_scalar_body(op)
    return role is not Role.CONTROL or facts_of(op).has_scalar_body


def checkable_ops(module: Operation, references: References) -> list[Operation]:
    """All ops but those of initialisers, scalar bodies, and the functions that only such bodies call."""
    functions: dict[Operation, list[Operation]] = {}
    ops = list(_outside_scalar_bodies(module, functions))
    listed = set(ops).union(*functions.values())
    # A function that no scalar body can reach is checked, even if nothing calls it.
    called_by_bodies = reachable((op for op in references.targets if op not in listed), references.functions)
    chosen = {function for function in functions if is_public(function) or function not in called_by_bodies}
    callers = [*ops, *(op for function in chosen for op in functions[function])]
    chosen |= reachable(callers, references.functions, lambda function: functions.get(function, ()))
    return ops + [
        op for function, body in functions.items() if function in chosen for op in (function, *body)
    ]


def _outside_scalar_bodies(
    root: Operation, functions: dict[Operation, list[Operation]]
) -> Iterator[Operation]:
    """The ops in `root`. Those of each function go to `functions` instead."""
    pending = [children(root)]
    while pending:
        op = next(pending[-1], None)
        if op is None:
            pending.pop()
        elif is_function(op):
            functions[op] = list(_outside_scalar_bodies(op, functions))
        else:
            yield op
            if op.regions and not (has_scalar_body(op) or _is_initialiser(op)):
                pending.append(children(op))


def _is_initialiser(op: Operation) -> bool:
    return role_of(op) is Role.UNKNOWN and may_be_initialiser(op)


def why_nothing_may_follow(op: Operation) -> str | None:
    if op.next_op is not None or isinstance(op.parent_op(), ModuleOp):
        return "it is a tail call" if is_tail_call(op) else None
    return "it may be its block's terminator" if op.successors or role_of(op) is Role.UNKNOWN else None


def is_tail_call(op: Operation) -> bool:
    kind = op.properties.get("TailCallKind")
    return kind is not None and enum_case(kind) == "musttail"


def undefined_values(ops: list[Operation], unwritten: Iterable[SSAValue] = ()) -> set[SSAValue]:
    """Allocations, views of memory, and tensors that may still hold elements of these or of `unwritten`."""
    undefined = set(unwritten)
    for op in ops:
        inner = masked_op(op)
        role = role_of(inner)
        if allocates(op):
            undefined.update(op.results)
        elif facts_of(op).pads:
            # MLIR pads with poison unless it is given a value.
            read = (value for part in walk(op) for value in operands_read(part))
            if any(value in undefined or is_allocation(value) for value in read):
                undefined.update(op.results)
        elif role.only_moves:
            undefined.update(filter(is_memref, op.results))
            types = [
                value.type for value in operands_read(inner) if value in undefined and not is_memref(value)
            ]
            if types and role is not Role.CONTROL:
                undefined.update(op.results)
            elif types:
                # A loop that fills a tensor, or a part of it, carries it in values of the same type.
                arguments = (
                    value for region in op.regions for block in region.blocks for value in block.args
                )
                undefined.update(
                    value
                    for value in (*arguments, *(op.results if op.regions else ()))
                    if value.type in types
                )
    return undefined


def scalar_suspects(op: Operation) -> list[Operation]:
    """The ops in a scalar body that can make a NaN or an inf."""
    if not has_scalar_body(op):
        return []
    return [inner for inner in walk(op) if inner is not op and is_suspect(inner)]


def is_suspect(op: Operation) -> bool:
    computes = role_of(op).may_compute_bad or is_plain_call(op)
    return computes and any(holds_floats(result.type) for result in op.results)


def float_inputs(op: Operation) -> list[SSAValue]:
    """The values from outside the op that it or its regions read, and that can hold a NaN or an inf."""
    values = (*operands_read(op), *captured(op))
    return list(filter(may_be_bad, dict.fromkeys(values)))
