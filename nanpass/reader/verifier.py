"""What is checked without real MLIR: xDSL's verifiers for the ops that have one, calls, and dominance."""

from collections.abc import Hashable, Iterable, Iterator

from xdsl.dialects.builtin import FunctionType, SymbolRefAttr, UnregisteredOp
from xdsl.ir import Block, ErasedSSAValue, Operation, Region, SSAValue
from xdsl.traits import HasParent

from nanpass.ir.attributes import attribute
from nanpass.ir.ops import Symbols, all_ops, is_self_contained, op_name, terminators
from nanpass.ir.shortcuts import form_of, operands_of, ops_of, successors_of, value_type

Violation = tuple[Operation, str]


def first_violation(module: Operation) -> Violation | None:
    """An invalid op, and the reason in MLIR's style."""
    for op, reason in _violations(module):
        return op, f"'{op_name(op)}' op {reason}"
    return None


def _violations(module: Operation) -> Iterator[Violation]:
    symbols = Symbols()
    valid: set[Hashable] = set()  # a large file repeats few forms many times
    for op in all_ops(module, inner_first=True):
        name = op_name(op)
        if name == "func.call":  # xDSL's own look-up stops at any op that it does not know
            types = (*map(id, map(value_type, (*operands_of(op), *op.results))), len(op.results))
            if (form := (id(op.parent), id(attribute(op, "callee")), types)) not in valid:
                yield from _call_violations(op, symbols)
                valid.add(form)
        elif op.name != UnregisteredOp.name:
            if not _is_judged_by_form(op):
                yield from _own_violations(op)
            elif (own_form := form_of(op)) not in valid:
                yield from _own_violations(op)
                valid.add(own_form)
        if name == "func.func":
            yield from _function_violations(op)


def _is_judged_by_form(op: Operation) -> bool:
    is_ordinary = op.next_op is not None and not successors_of(op)
    return is_ordinary and is_self_contained(op) and ErasedSSAValue not in map(type, operands_of(op))


def _own_violations(op: Operation) -> Iterator[Violation]:
    try:
        op.verify(verify_nested_ops=False)
    except (MemoryError, RecursionError):
        raise
    except Exception as error:  # xDSL's verifiers raise anything on odd input
        if not _is_half_generic(op):
            yield op, str(error).removeprefix("Operation does not verify: ") or "is not valid"


def _is_half_generic(op: Operation) -> bool:
    """xDSL wants its own class of both a region's op and its terminator, where MLIR takes either form."""
    others: Iterable[Operation | None] = [op.parent_op()] if op.has_trait(HasParent) else terminators(op)
    dialect = op.name.partition(".")[0] + "."
    return any(isinstance(other, UnregisteredOp) and op_name(other).startswith(dialect) for other in others)


def _call_violations(op: Operation, symbols: Symbols) -> Iterator[Violation]:
    name = attribute(op, "callee")
    callee = symbols.lookup(op, name) if isinstance(name, SymbolRefAttr) else None
    type_ = None if callee is None else attribute(callee, "function_type")
    if not isinstance(type_, FunctionType):
        yield op, f"calls {name}, which is not a function in this module"
    elif (type_.inputs.data, type_.outputs.data) != (op.operand_types, op.result_types):
        yield op, f"does not match the type of {name}, {type_}"


def _function_violations(function: Operation) -> Iterator[Violation]:
    type_ = attribute(function, "function_type")
    if not isinstance(type_, FunctionType) or len(function.regions) != 1:
        yield function, "needs a `function_type` and one region"
        return
    body = function.regions[0]
    if body.first_block is not None and body.first_block.arg_types != type_.inputs.data:
        yield function, f"has arguments that do not match its type, {type_}"
    for block in body.blocks:
        if (last := block.last_op) is None:
            yield function, "has a block with no terminator"
        elif op_name(last) == "func.return" and last.operand_types != type_.outputs.data:
            yield last, f"does not match the type of its function, {type_}"
    yield from _uses_before_definitions(body, set())


def _uses_before_definitions(region: Region, visible: set[int]) -> Iterator[Violation]:
    """`visible` holds the ids of the values that the ops around the region may use."""
    dominated: dict[Block, set[Block]] = {}
    for block in region.blocks:
        inherited = _defined_above(block, dominated) if block is not region.first_block else []
        defined: list[SSAValue] = [*block.args, *inherited]
        visible.update(map(id, defined))
        for op in ops_of(block):
            if not visible.issuperset(map(id, operands_of(op))):
                yield op, "uses a value that is not defined before it on every path"
            for inner in op.regions:
                yield from _uses_before_definitions(inner, visible)
            for result in op.results:
                visible.add(id(result))
                defined.append(result)
        visible.difference_update(map(id, defined))


def _defined_above(block: Block, dominated: dict[Block, set[Block]]) -> Iterator[SSAValue]:
    """The values that the block takes from others of its region, where those dominate it."""
    for value in (value for op in block.walk() for value in op.operands):
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        if home is not None and home is not block and home.parent is block.parent is not None:
            if home not in dominated:
                dominated[home] = _reached_only_through(home, block.parent)
            if block in dominated[home]:
                yield value


def _reached_only_through(gate: Block, region: Region) -> set[Block]:
    unreached, pending = set(region.blocks), [region.blocks[0]]
    while pending:
        if (block := pending.pop()) is not gate and block in unreached:
            unreached.remove(block)
            pending += block.last_op.successors if block.last_op else ()
    return unreached
