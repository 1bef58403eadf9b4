"""`scf` branches and loops."""

from collections.abc import Callable, Sequence

from xdsl.ir import Attribute, Region, SSAValue

from nanpass.ir.build.arith import INDEX, ArithBuilder
from nanpass.ir.build.builder import OpBuilder, RegionBody


def when(builder: OpBuilder, condition: SSAValue, then: Callable[[OpBuilder], object]) -> None:
    def body(inner: OpBuilder) -> list[SSAValue]:
        then(inner)
        return []

    builder.op("scf.if", [condition], [], [builder.new_region([], "scf.yield", body), Region()])


def repeat(builder: OpBuilder, count: SSAValue, carried: Sequence[SSAValue], body: RegionBody) -> None:
    """`body` is given the counter, from 0, and the carried values."""
    arith, types = ArithBuilder(builder), [value.type for value in carried]
    bounds = [arith.index(0), count, arith.index(1)]
    builder.op(
        "scf.for", [*bounds, *carried], types, [builder.new_region([INDEX, *types], "scf.yield", body)]
    )


def either(
    builder: OpBuilder,
    condition: SSAValue,
    types: Sequence[Attribute],
    then: RegionBody,
    otherwise: RegionBody,
) -> Sequence[SSAValue]:
    regions = [builder.new_region([], "scf.yield", body) for body in (then, otherwise)]
    return builder.op("scf.if", [condition], types, regions).results
