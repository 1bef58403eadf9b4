"""Cuts a part out of a program: the values that it takes, the symbols that it needs, and a module of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from nanpass.ir.attributes import decoded
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import children, enclosing, op_name, walk


def values_read(op: Operation) -> Iterator[SSAValue]:
    """The operands of the op and of all ops in its regions."""
    for inner in walk(op) if op.regions else (op,):
        yield from inner.operands


def captured(
    op: Operation, operands: Callable[[Operation], Iterable[SSAValue]] = lambda op: op.operands
) -> list[SSAValue]:
    """The values from around the op that its regions take, each once. `operands` gives those that count."""
    if not op.regions:
        return []
    inside = list(walk(op))
    owners = {*inside, *(block for inner in inside for region in inner.regions for block in region.blocks)}
    return list(
        {value: None for inner in inside[1:] for value in operands(inner) if value.owner not in owners}
    )


def free_values(op: Operation) -> list[SSAValue]:
    """All that the op takes: its operands, and then what only its regions do."""
    return [*op.operands, *(value for value in captured(op) if value not in op.operands)]


def reachable(
    ops: Iterable[Operation],
    named: Callable[[Operation], Iterable[Operation]],
    inside: Callable[[Operation], Iterable[Operation]] = walk,
) -> set[Operation]:
    """The symbols that the ops name, those that are named inside these, and so on."""
    symbols: set[Operation] = set()
    users = list(ops)
    while users:
        for symbol in named(users.pop()):
            if symbol not in symbols:
                symbols.add(symbol)
                users += inside(symbol)
    return symbols


def as_function(
    block: Block, results: Sequence[SSAValue], name: str = "main", **properties: Attribute
) -> Operation:
    """Ends the block with a return, and gives a function that has it as its body."""
    OpBuilder.at_end(block).op("func.return", results)
    signature = builtin.FunctionType.from_lists(block.arg_types, [result.type for result in results])
    named = {"sym_name": builtin.StringAttr(name), "function_type": signature, **properties}
    function = OpBuilder.at_end(Block()).op("func.func", (), (), [Region(block)], None, **named)
    function.detach()
    return function


def extract_function(entry: Operation) -> tuple[builtin.ModuleOp, Operation]:
    """A new module with a copy of the function, its only public one, and of all that it needs."""
    scope = entry.parent_op()
    assert scope is not None
    copies = _copy_symbols((), scope, References(walk(scope)), entry)
    module = builtin.ModuleOp(list(copies.values()))
    module.location = scope.location
    return module, copies[entry]


class Outline(NamedTuple):
    function: Operation
    """It has one block, and stands in a new module beside the symbols that it needs."""
    originals: Mapping[Operation, tuple[Operation, tuple[Operation, ...]]]
    """For each op of that block, in order: the op that it is a copy of, and the calls that led there."""


def outline(
    block: Block,
    ops: Iterable[Operation],
    inputs: Sequence[SSAValue | Attribute],
    outputs: Sequence[SSAValue],
    calls: tuple[Operation, ...] = (),
) -> Outline:
    """Some ops of the block as a function from `inputs` to `outputs`, with their calls inlined.

    An input that is only a type is an argument that is not used. `calls` are those that led to the block.
    """
    owner = block.parent_op()
    scope = owner and enclosing(owner, lambda op: op_name(op) == "builtin.module")
    assert scope is not None
    references = References(walk(scope))
    body = Block(arg_types=[it.type if isinstance(it, SSAValue) else it for it in inputs])
    copies: dict[SSAValue, SSAValue] = {
        it: new for it, new in zip(inputs, body.args) if isinstance(it, SSAValue)
    }
    originals: dict[Operation, tuple[Operation, tuple[Operation, ...]]] = {}

    def add(op: Operation, calls: tuple[Operation, ...], copies: dict[SSAValue, SSAValue]) -> None:
        callee = references.callee(op)
        if (
            callee is None
            or op in calls
            or len(callee.regions[0].blocks) > 1
            or "nanpass_runtime" in op.attributes
        ):
            body.add_op(copy := op.clone(copies))
            originals[copy] = op, calls
            return
        *inner_ops, terminator = callee.regions[0].block.ops
        inside: dict[SSAValue, SSAValue] = dict(
            zip(callee.regions[0].block.args, map(copies.__getitem__, op.operands))
        )
        for inner in inner_ops:
            add(inner, (*calls, op), inside)
        copies.update(zip(op.results, map(inside.__getitem__, terminator.operands)))

    for op in ops:
        add(op, calls, copies)
    symbols = list(_copy_symbols([op for op, _ in originals.values()], scope, references).values())
    name, taken = "main", {decoded(op, "sym_name", None) for op in symbols}
    while name in taken:
        name += "_"
    function = as_function(body, [copies[value] for value in outputs], name)
    builtin.ModuleOp([*symbols, function])
    return Outline(function, originals)


def outline_block(
    block: Block, around: Sequence[SSAValue] = (), calls: tuple[Operation, ...] = ()
) -> Outline:
    """A function of the block's arguments and the values `around` it, that gives what the block yields."""
    *ops, terminator = block.ops
    return outline(block, ops, [*block.args, *around], terminator.operands, calls)


def _copy_symbols(
    users: Sequence[Operation], scope: Operation, references: References, entry: Operation | None = None
) -> dict[Operation, Operation]:
    """Copies the entry and what it or the users name.

    Also what no symbol reference can name: an initialiser, or a sharding's mesh.
    """

    def holders(user: Operation) -> Iterator[Operation]:
        found = map(scope.regions[0].block.find_ancestor_op_in_block, references.targets.get(user, ()))
        return (holder for holder in found if holder is not None)

    needed = {
        op
        for op in children(scope)
        if op is entry or _is_unnamed(op) or not (op.regions or op in references.users)
    }
    needed |= reachable((inner for op in (*users, *needed) for inner in walk(op)), holders)
    copies = {op: op.clone() for op in children(scope) if op in needed}
    for op, copy in copies.items():
        if is_function(op) and decoded(op, "sym_name", None) is not None:
            copy.attributes.pop("sym_visibility", None)
            copy.properties["sym_visibility"] = builtin.StringAttr("public" if op is entry else "private")
    return copies


def _is_unnamed(op: Operation) -> bool:
    """A nested module is a program of its own, such as a transform script."""
    return decoded(op, "sym_name", None) is None and op_name(op) != "builtin.module"
