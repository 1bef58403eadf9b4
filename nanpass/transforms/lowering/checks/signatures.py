"""Gives ops and functions one more result or operand, and keeps the attributes that count them valid."""

from collections.abc import Callable

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, StringAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, SSAValues

from nanpass.ir.attributes import decoded
from nanpass.ir.build.attributes import foreign_attribute, segment_sizes
from nanpass.ir.meshes import first_mesh
from nanpass.ir.ops import op_name
from nanpass.ir.types import shape_of
from nanpass.transforms.lowering.checks.probes import refusal


def update(op: Operation, name: str, change: Callable[..., Attribute]) -> None:
    """Changes the property or attribute, if the op has it."""
    for attributes in (op.properties, op.attributes):
        if name in attributes:
            attributes[name] = change(attributes[name])


def add_argument(block: Block, type_: Attribute) -> SSAValue:
    return block.insert_arg(type_, len(block.args))


def add_operand(op: Operation, value: SSAValue, group: int = -1) -> None:
    """Puts the value last in this group of operands."""
    sizes = list(decoded(op, "operandSegmentSizes", [len(op.operands)]))
    position = sum(sizes[: group % len(sizes) + 1])
    op.operands = (*op.operands[:position], value, *op.operands[position:])
    sizes[group] += 1
    update(op, "operandSegmentSizes", lambda _: segment_sizes(sizes))


def add_result(op: Operation, type_: Attribute) -> SSAValue:
    """The new result is replicated where the op's results are sharded."""
    count = len(op.results)
    op.results = SSAValues((*op.results, OpResult(type_, op, count)))
    update(op, "res_attrs", _with_empty_dictionary)
    update(op, "sdy.sharding", lambda old: with_sharding(old, ["{}"] * len(shape_of(type_))))
    update(op, "mhlo.sharding", lambda old: _with_replicated(old.data, count))
    return op.results[-1]


def add_function_result(function: Operation, type_: Attribute) -> None:
    update(function, "function_type", lambda old: FunctionType.from_lists(old.inputs, [*old.outputs, type_]))
    update(function, "res_attrs", _with_empty_dictionary)


def add_function_argument(function: Operation, type_: Attribute) -> SSAValue:
    update(function, "function_type", lambda old: FunctionType.from_lists([*old.inputs, type_], old.outputs))
    update(function, "arg_attrs", _with_empty_dictionary)
    return add_argument(function.regions[0].block, type_)


def add_to_successor(branch: Operation, successor: int, value: SSAValue) -> None:
    """Passes the value to the successor at this position, as its last argument."""
    match op_name(branch), successor:
        case "cf.br", _:
            add_operand(branch, value)
        case ("cf.cond_br", _) | ("cf.switch", 0):
            add_operand(branch, value, 1 + successor)
        case "cf.switch", _:
            flag, default, cases = decoded(branch, "operandSegmentSizes")
            sizes = list(decoded(branch, "case_operand_segments"))
            position = flag + default + sum(sizes[:successor])
            branch.operands = (*branch.operands[:position], value, *branch.operands[position:])
            sizes[successor - 1] += 1
            update(branch, "case_operand_segments", lambda _: segment_sizes(sizes))
            update(branch, "operandSegmentSizes", lambda _: segment_sizes([flag, default, cases + 1]))
        case _:
            raise refusal(branch, "the status of the checks cannot be passed through this branch")


def _with_empty_dictionary(old: ArrayAttr[Attribute]) -> Attribute:
    return ArrayAttr([*old.data, DictionaryAttr({})])


def with_sharding(per_value: Attribute, dimensions: list[str], mesh: str | None = None) -> Attribute:
    """Adds a value to a `#sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>, …]>`, by default on the same mesh."""
    text, mesh = str(per_value), mesh or first_mesh(per_value)
    if mesh is None:
        return per_value
    others = text[: text.rindex("]")]
    separator = "" if others.endswith("[") else ", "
    return foreign_attribute(f"{others}{separator}<{mesh}, [{', '.join(dimensions)}]>]>")


def _with_replicated(sharding: str, count: int) -> Attribute:
    """An op with several results has a tuple of shardings, or one that holds for them all."""
    sharding = sharding.strip()
    if sharding.startswith("{{"):
        return StringAttr(f"{sharding[:-1]}, {{replicated}}}}")
    return StringAttr(
        "{" + ", ".join([sharding] * count + ["{replicated}"]) + "}" if count else "{replicated}"
    )
