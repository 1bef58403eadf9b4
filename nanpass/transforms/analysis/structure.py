"""Functions, the references between them, and what kind of region an op has."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from xdsl.ir import Block, Operation

from nanpass.interpreter.primitives import Role
from nanpass.interpreter.tables import role_of
from nanpass.ir.attributes import attribute, decoded, enum_case
from nanpass.ir.ops import Symbols, children, op_name, symbol_references

# Every region of these dialects that the tables do not call control flow is applied element by element.
_TENSOR_DIALECTS = ("linalg.", "stablehlo.", "chlo.", "tensor.", "sparse_tensor.")
_SCALAR_BODY_WORDS = ("reduce", "scatter", "sort", ".map")
_CALLS = ("func.call", "llvm.call")


def walk(root: Operation) -> Iterator[Operation]:
    """The op and all ops in it, in order. Unlike xDSL's walk, it does not slow down with depth."""
    yield root
    pending = [children(root)]
    while pending:
        for op in pending[-1]:
            yield op
            if op.regions:
                pending.append(children(op))
                break
        else:
            pending.pop()


def is_function(op: Operation) -> bool:
    return bool(op.regions) and attribute(op, "function_type") is not None


def is_public(function: Operation) -> bool:
    linkage = attribute(function, "linkage")
    if linkage is not None and enum_case(linkage) in ("private", "internal"):
        return False
    return bool(decoded(function, "sym_visibility", "public") == "public")


def entry_block(op: Operation) -> Block | None:
    return op.regions[0].first_block if op.regions else None


def terminators(op: Operation) -> Iterator[Operation]:
    """The ops that leave the regions of `op`: yields and returns, but not branches."""
    for region in op.regions:
        for block in region.blocks:
            if block.last_op is not None and not block.last_op.successors:
                yield block.last_op


def has_scalar_body(op: Operation) -> bool:
    """Whether the op applies its regions element by element, as a linalg op, a reduction or a sort does."""
    if not op.regions:
        return False
    name = op_name(op)
    if name == "scf.reduce":
        return True
    if (role := role_of(name)) is not None:
        return role is not Role.CONTROL
    return name.startswith(_TENSOR_DIALECTS) or any(word in name for word in _SCALAR_BODY_WORDS)


class References:
    """Which ops name which symbols: calls and their functions, loads and their globals."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.targets: dict[Operation, list[Operation]] = {}
        self.users: dict[Operation, list[Operation]] = defaultdict(list)
        symbols = Symbols()
        for op in ops:
            for reference in symbol_references(op):
                if (target := symbols.lookup(op, reference)) is not None:
                    self.targets.setdefault(op, []).append(target)
                    self.users[target].append(op)

    def functions(self, op: Operation) -> list[Operation]:
        """The functions with a body that the op names."""
        return [target for target in self.targets.get(op, ()) if is_function(target) and entry_block(target)]

    def callee(self, op: Operation) -> Operation | None:
        """The function with a body that a plain call runs, operand for argument."""
        return next(iter(self.functions(op)), None) if op_name(op) in _CALLS else None


def enclosing(op: Operation, wanted: Callable[[Operation], bool]) -> Operation | None:
    """The nearest op around `op` that is wanted."""
    parent = op.parent_op()
    while parent is not None and not wanted(parent):
        parent = parent.parent_op()
    return parent
