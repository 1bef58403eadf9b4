"""Print then parse is the identity, on random modules."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xdsl.dialects import builtin
from xdsl.ir import Block, Region

from nanpass.ir.constants import from_array
from nanpass.ir.exact import FileRangeLoc, Verbatim, VerbatimType
from nanpass.ir.ops import generic_class
from nanpass.reader import parse, to_text

awkward = st.sampled_from(["loc(", '"', "\\", "\n", "// ", "{-#", "%0", "#loc", "é", ") -> ", "\0"])
texts = st.lists(awkward | st.text(max_size=3), max_size=3).map("".join)
strings = texts.map(builtin.StringAttr)
numbers = st.integers(0, 3)
types = st.sampled_from(
    [
        builtin.f32,
        builtin.TensorType(builtin.bf16, [0, builtin.DYNAMIC_INDEX]),
        builtin.FunctionType.from_lists([], [builtin.i1]),
        VerbatimType.of("other.token", "!other.token"),
    ]
)
locations = st.recursive(
    st.just(builtin.UNKNOWN_LOC)
    | st.builds(FileRangeLoc, strings, numbers, numbers, st.tuples(numbers, numbers)),
    lambda inner: (
        st.builds(builtin.NameLoc, strings, inner)
        | st.builds(builtin.CallSiteLoc, inner, inner)
        | st.builds(builtin.FusedLoc, st.lists(inner, max_size=2).map(builtin.ArrayAttr), strings)
    ),
    max_leaves=3,
)
floats = st.binary(min_size=4, max_size=4).map(
    lambda data: from_array(np.frombuffer(data, "f4"), builtin.f32)
)
attributes = st.recursive(
    strings
    | types
    | floats
    | locations
    | texts.map(builtin.SymbolRefAttr)
    | st.just(Verbatim.of("other.map", '#other.map<[a] -> {"b>"}>')),
    lambda inner: st.lists(inner, max_size=2).map(builtin.ArrayAttr),
    max_leaves=3,
)
dictionaries = st.dictionaries(texts.filter(bool), attributes, max_size=2)
hints = st.sampled_from([None, "x", "x_1", "x_1_1"])


@st.composite
def blocks(draw, visible=(), depth=0):
    block = Block(arg_types=draw(st.lists(types, max_size=2 if depth else 0)))
    for argument in block.args:
        argument.location = draw(locations)
    values = [*visible, *block.args]
    for _ in range(draw(st.integers(1, 3))):
        regions = draw(st.lists(blocks(tuple(values), depth + 1).map(Region), max_size=1 - depth))
        operands = draw(st.lists(st.sampled_from(values), max_size=2)) if values else []
        op = generic_class("other.op").create(
            operands=operands,
            result_types=draw(st.lists(types, max_size=2)),
            properties=draw(dictionaries),
            attributes=draw(dictionaries),
            regions=regions,
            location=draw(locations),
        )
        for copy in (op, op.clone()):  # the parser has a short cut for a line that it has seen
            block.add_op(copy)
            values += copy.results
            for result in copy.results:
                result.name_hint = draw(hints)
    return block


def beyond_structure(module):
    """What `is_structurally_equivalent` does not compare."""
    arguments = [argument for block in module.walk_blocks() for argument in block.args]
    return [item.location for item in (*module.walk(), *arguments)], [op.result_types for op in module.walk()]


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(blocks())
def test_print_then_parse_is_the_identity(core, block):
    module = builtin.ModuleOp(Region(block))
    again = parse(to_text(module))
    assert again.is_structurally_equivalent(module)
    assert beyond_structure(again) == beyond_structure(module)
