"""Copies some ops of a block into a function of their own, with their calls inlined."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import values_read
from nanpass.ir.attributes import decoded
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import children, enclosing, op_name, walk
from nanpass.origins.sites import Site


@dataclass(frozen=True, eq=False)
class Outline:
    function: Operation
    """It has one block, and stands in a new module beside the symbols that it needs."""
    sites: dict[Operation, Site]
    """For each op of that block, in order: the op that it is a copy of, and the calls that led there."""


def outside_values(op: Operation) -> list[SSAValue]:
    """The operands, and then the values from around the op that its regions read."""
    if not op.regions:
        return list(op.operands)
    inner = (value for value in values_read(op) if not op.is_ancestor(value.owner))
    return [*op.operands, *(value for value in dict.fromkeys(inner) if value not in op.operands)]


def outline_function(function: Operation) -> Outline:
    if len(function.regions[0].blocks) > 1:
        raise UnsupportedError("the function branches between blocks")
    return outline_block(function.regions[0].block)


def outline_block(
    block: Block, around: Sequence[SSAValue] = (), calls: tuple[Operation, ...] = ()
) -> Outline:
    """A function of the block's arguments and the values `around` it, that gives what the block yields."""
    *ops, terminator = block.ops
    return outline(block, ops, [*block.args, *around], terminator.operands, lambda op: Site(op, calls))


def outline(
    block: Block,
    ops: Iterable[Operation],
    inputs: Sequence[SSAValue | Attribute],
    outputs: Sequence[SSAValue],
    site_of: Callable[[Operation], Site] = Site,
) -> Outline:
    """A function from `inputs` to `outputs`. An input that is only a type is an argument that is not used."""
    owner = block.parent_op()
    scope = owner and enclosing(owner, lambda op: op_name(op) == "builtin.module")
    assert scope is not None
    references = References(walk(scope))
    body = Block(arg_types=[it.type if isinstance(it, SSAValue) else it for it in inputs])
    copies: dict[SSAValue, SSAValue] = {
        it: new for it, new in zip(inputs, body.args) if isinstance(it, SSAValue)
    }
    sites: dict[Operation, Site] = {}
    copied: list[Operation] = []

    def add(op: Operation, site: Site, copies: dict[SSAValue, SSAValue]) -> None:
        callee = references.callee(op)
        if callee is None or not _can_inline(op, callee, site):
            body.add_op(copy := op.clone(copies))
            sites[copy] = site
            copied.append(op)
            return
        *inner_ops, terminator = callee.regions[0].block.ops
        inside: dict[SSAValue, SSAValue] = dict(
            zip(callee.regions[0].block.args, map(copies.__getitem__, op.operands))
        )
        for inner in inner_ops:
            add(inner, Site(inner, (*site.calls, site.op)), inside)
        copies.update(zip(op.results, map(inside.__getitem__, terminator.operands)))

    for op in ops:
        add(op, site_of(op), copies)
    results = [copies[value] for value in outputs]
    OpBuilder.at_end(body).op("func.return", results)
    module = builtin.ModuleOp([_private(op.clone()) for op in _symbols_for(copied, scope, references)])
    name, taken = "main", {decoded(op, "sym_name", None) for op in module.ops}
    while name in taken:
        name += "_"
    function = OpBuilder.at_end(module.body.block).op(
        "func.func",
        regions=[Region(body)],
        sym_name=builtin.StringAttr(name),
        function_type=builtin.FunctionType.from_lists(body.arg_types, [value.type for value in results]),
    )
    return Outline(function, sites)


def _can_inline(call: Operation, callee: Operation, site: Site) -> bool:
    is_recursive = call in site.calls
    return (
        len(callee.regions[0].blocks) == 1 and not is_recursive and "nanpass_runtime" not in call.attributes
    )


def _symbols_for(ops: Sequence[Operation], scope: Operation, references: References) -> list[Operation]:
    """What the ops name, and what no symbol reference can name: an initialiser, or a sharding's mesh."""
    needed = {
        op
        for op in children(scope)
        if decoded(op, "sym_name", None) is None or not (op.regions or op in references.users)
    }
    pending = [*ops, *needed]
    while pending:
        for user in walk(pending.pop()):
            for target in references.targets.get(user, ()):
                holder = scope.regions[0].block.find_ancestor_op_in_block(target)
                if holder is not None and holder not in needed:
                    needed.add(holder)
                    pending.append(holder)
    return [op for op in children(scope) if op in needed]


def _private(symbol: Operation) -> Operation:
    if is_function(symbol) and decoded(symbol, "sym_name", None) is not None:
        symbol.attributes.pop("sym_visibility", None)
        symbol.properties["sym_visibility"] = builtin.StringAttr("private")
    return symbol
