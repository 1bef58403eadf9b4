"""Where a check may stand, and which values are defined enough to be looked at."""

from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.primitives import Role
from nanpass.interpreter.tables import role_of
from nanpass.ir.ops import children, op_name
from nanpass.ir.types import optional_dtype
from nanpass.scalars.elements import can_be_bad
from nanpass.transforms.analysis.accesses import allocates, is_memref, operands_read
from nanpass.transforms.analysis.structure import References, has_scalar_body, is_function, is_public, walk


def may_be_bad(value: SSAValue) -> bool:
    """Whether the value's type has a NaN or an inf."""
    return holds_floats(value.type) and ((dtype := optional_dtype(value.type)) is None or can_be_bad(dtype))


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
        role = role_of(op_name(op))
        if allocates(op):
            undefined.update(op.results)
        elif role in (Role.MEMORY, Role.CONTROL, Role.MOVE):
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
