"""Where a check may stand, and which values are defined enough to be looked at."""

from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from nanpass.analysis.accesses import allocates, is_memref, operands_read
from nanpass.analysis.unknown_ops import may_have_scalar_body
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.tables import role_of
from nanpass.ir.functions import References, is_function, is_public
from nanpass.ir.ops import children, op_name, walk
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
    return role is not Role.CONTROL or op_name(op) == "scf.reduce"


def checkable_ops(module: Operation, references: References) -> list[Operation]:
    """All ops but those of scalar bodies, and of the functions that only such bodies call."""
    functions: dict[Operation, list[Operation]] = {}
    ops = list(_outside_scalar_bodies(module, functions))
    listed = set(ops).union(*functions.values())
    # A function that no scalar body can reach is checked, even if nothing calls it.
    called_by_bodies = _reachable([op for op in references.targets if op not in listed], references)
    pending = [function for function in functions if is_public(function) or function not in called_by_bodies]
    pending += [function for op in ops for function in references.functions(op)]
    chosen = set()
    while pending:
        function = pending.pop()
        if function not in chosen and function in functions:
            chosen.add(function)
            pending += [callee for op in functions[function] for callee in references.functions(op)]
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
            if op.regions and not has_scalar_body(op):
                pending.append(children(op))


def _reachable(users: list[Operation], references: References) -> set[Operation]:
    functions = set()
    while users:
        for function in references.functions(users.pop()):
            if function not in functions:
                functions.add(function)
                users += walk(function)
    return functions


def undefined_values(ops: list[Operation]) -> set[SSAValue]:
    """Allocations, views of memory, and tensors that may still hold elements of an allocation."""
    undefined: set[SSAValue] = set()
    for op in ops:
        role = role_of(op)
        if allocates(op):
            undefined.update(op.results)
        elif role.only_moves:
            undefined.update(filter(is_memref, op.results))
            types = [value.type for value in operands_read(op) if value in undefined and not is_memref(value)]
            if types and role is not Role.CONTROL:
                undefined.update(op.results)
            elif types:
                # A loop that fills a tensor carries it in an argument of the same type.
                arguments = (
                    value for region in op.regions for block in region.blocks for value in block.args
                )
                undefined.update(value for value in arguments if value.type in types)
    return undefined


def scalar_suspects(op: Operation) -> list[Operation]:
    """The ops in a scalar body that can make a NaN or an inf."""
    if not has_scalar_body(op):
        return []
    return [
        inner
        for inner in walk(op)
        if inner is not op
        and any(holds_floats(result.type) for result in inner.results)
        and (role_of(inner).may_compute_bad or op_name(inner) == "func.call")
    ]


def float_inputs(op: Operation) -> list[SSAValue]:
    """The values from outside the op that it or its regions read, and that can hold a NaN or an inf."""
    values = list(operands_read(op))
    if op.regions:
        inner = (value for child in walk(op) if child is not op for value in child.operands)
        values += (value for value in inner if not op.is_ancestor(value.owner))
    return list(filter(may_be_bad, dict.fromkeys(values)))
