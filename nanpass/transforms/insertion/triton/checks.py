"""The checks of a Triton function. Each looks only at the lanes that count, and sees zeros in the others.

An op's lanes may not be known where it stands. So what is stored is checked for NaN once more.
"""

import math
from functools import reduce

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from nanpass.analysis import checkable
from nanpass.dialects.checks import CheckOp, Placement
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import is_public
from nanpass.ir.locations import source_places
from nanpass.ir.ops import op_name, walk
from nanpass.ir.triton.pointers import access_of
from nanpass.ir.types import element_type, element_width, shape_of
from nanpass.origins.sites import call_place
from nanpass.semantics.roles import Role
from nanpass.transforms.insertion.boundaries import CheckOptions
from nanpass.transforms.insertion.helpers import erase_unused, helpers_at
from nanpass.transforms.insertion.triton.lanes import BlockLanes, Lanes, accessed, both
from nanpass.transforms.insertion.triton.masks import BlockMasks
from nanpass.transforms.labels import argument_label, op_label
from nanpass.transforms.warn import Omissions


class KernelInserter:
    def __init__(self, options: CheckOptions, function: Operation, omissions: Omissions) -> None:
        self._options, self._function, self._omissions = options, function, omissions
        self._lanes, self._masks = BlockLanes(function), BlockMasks(function)

    def run(self, ops: list[Operation]) -> None:
        """`ops` are those of the function that may be checked, in order."""
        if not ops or any(
            isinstance(op, CheckOp) and op.placement is not None for op in walk(self._function)
        ):
            return
        following = {op: op.next_op for op in ops}
        if is_public(self._function):
            for argument in filter(checkable.may_be_bad, self._function.regions[0].blocks[0].args):
                label = argument_label(self._function, argument)
                self._check(ops[0], argument, self._lanes.of(argument), label, self._options.report == "all")
        for op in ops:
            suspects = checkable.scalar_suspects(op)
            if (after := following[op]) is not None and self._options.selects(op, suspects):
                self._check_stored(op)
                self._check_results(op, suspects, after)
        erase_unused(walk(self._function))

    def _check_stored(self, op: Operation) -> None:
        for value in filter(checkable.may_be_bad, op.operands[1:] if access_of(op).writes else ()):
            if (lanes := accessed(op)) is False:
                self._omissions.add(op, "what it stores is not checked, since its bounds are not known here")
            self._check(op, value, lanes, f"the value of {_label(op, [])}", self._options.report == "all")

    def _check_results(self, op: Operation, suspects: list[Operation], after: Operation) -> None:
        role, is_all = role_of(op), self._options.report == "all"
        fetches = bool(access_of(op)) or op_name(op) == "tt.call"
        computes = bool(suspects) if op.regions else role.may_compute_bad and not _only_widens(op)
        for result in filter(checkable.may_be_bad, op.results if fetches or computes else ()):
            lanes = both(self._lanes.of(result), accessed(op) if access_of(op) else True)
            # An inf that is loaded may be a mask, and one that is only handed on is not new.
            reads = [
                it
                for it in op.operands
                if checkable.may_be_bad(it) and shape_of(it.type) == shape_of(result.type)
            ]
            has_inf = is_all or not (fetches or any(element_width(it.type) == 8 for it in (result, *reads)))
            self._check(after, result, lanes, _label(op, suspects), has_inf, [] if is_all else reads)

    def _check(
        self,
        place: Operation,
        value: SSAValue,
        lanes: Lanes,
        label: str,
        has_inf: bool,
        reads: list[SSAValue] | None = None,
    ) -> None:
        if (mask := self._masks.at(place, lanes)) is False:
            return
        builder, has_inf = OpBuilder.before(place), has_inf and not self._options.nan_only
        builder.location = value.owner.location if isinstance(value.owner, Operation) else place.location
        arith = ArithBuilder(helpers_at(builder))
        if has_inf and reads:
            was_inf = reduce(arith.or_, (_is_inf(arith, read) for read in dict.fromkeys(reads)))
            value = arith.select(arith.and_(was_inf, _is_inf(arith, value)), 0, value)
        if isinstance(mask, SSAValue):
            value = arith.select(mask, value, 0)
        builder.add(CheckOp(value, label, inf=has_inf, placement=Placement.OP))


def _label(op: Operation, suspects: list[Operation]) -> str:
    """By the user's line: that of `tl.sum` in Triton's own source would tell nothing."""
    place = call_place(source_places(op.location))
    return op_label(op, suspects) if place is None else f"{op_name(op)} at {place}"


def _is_inf(arith: ArithBuilder, value: SSAValue) -> SSAValue:
    return arith.compare("oeq", arith.apply("math.absf", value), math.inf)


def _only_widens(op: Operation) -> bool:
    if role_of(op) is not Role.CAST or not op.results:
        return False
    source, target = (element_type(value.type) for value in (op.operands[0], op.results[0]))
    if isinstance(source, builtin.AnyFloat):
        return element_width(source) < element_width(target)
    return target != builtin.f16
