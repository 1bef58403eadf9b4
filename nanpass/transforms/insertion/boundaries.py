"""The checks of a function's arguments and results."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from nanpass.analysis.accesses import is_empty_tensor, is_memref
from nanpass.analysis.arguments import Arguments, Read, Usage
from nanpass.analysis.checkable import is_tail_call, may_be_bad
from nanpass.analysis.devices import is_device_memory
from nanpass.analysis.in_place import has_destinations, is_tensor
from nanpass.analysis.lanes import Lanes
from nanpass.analysis.masks import outermost
from nanpass.analysis.opaque_types import hides_floats
from nanpass.dialects.checks import Placement
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import is_function, is_public
from nanpass.ir.locations import describe
from nanpass.ir.ops import entry_block, terminators
from nanpass.semantics.roles import Role
from nanpass.transforms.insertion.placing import Check, add_after
from nanpass.transforms.labels import argument_label, return_label
from nanpass.transforms.warn import Omissions

OPAQUE_TYPES = "values of those types are not checked; lower them first"


class CheckOptions(Protocol):
    """Those of `InsertChecksPass`."""

    name: ClassVar[str]

    @property
    def report(self) -> str: ...

    @property
    def nan_only(self) -> bool: ...

    def selects(self, op: Operation, suspects: Sequence[Operation] = ()) -> bool: ...


class Boundaries:
    def __init__(
        self,
        options: CheckOptions,
        module: Operation,
        ops: Sequence[Operation],
        kernels: Mapping[Operation, Operation],
        lanes: Lanes,
        omissions: Omissions,
    ) -> None:
        """`ops` are those at which a check may stand."""
        self._options, self._kernels, self._lanes, self._omissions = options, kernels, lanes, omissions
        self._only_new, self._ops = options.report == "new", set(ops)
        self._inf = not (self._only_new or options.nan_only)
        arguments, follow_tensors = Arguments(module, kernels), has_destinations(ops)
        self._usages: dict[SSAValue, Usage] = {}
        for function in filter(is_function, ops):
            for argument in self._arguments(function):
                followed = is_memref(argument) or (follow_tensors and is_tensor(argument))
                self._usages[argument] = arguments.usage(argument) if followed else Usage()
        self.unwritten = [view for usage in self._usages.values() for view in usage.views]
        """The values that may hold what an output held before the call."""

    def _arguments(self, function: Operation) -> list[BlockArgument]:
        """Those that are to be checked."""
        block, public = entry_block(function), is_public(function)
        if block is None or (self._only_new and not public) or not self._options.selects(function):
            return []
        for type_ in filter(hides_floats, block.arg_types):
            self._omissions.add_type(function, type_, OPAQUE_TYPES)
        # A private function's memref may be an output that nothing has written yet.
        return [value for value in block.args if may_be_bad(value) and (public or not is_memref(value))]

    def check(self, function: Operation) -> None:
        block = entry_block(function)
        if block is None or (first := block.first_op) is None:
            return
        for argument in filter(self._usages.__contains__, block.args):
            usage, label = self._usages[argument], argument_label(function, argument)
            check = Check(argument, label, Placement.ARGUMENT, inf=self._inf)
            if usage.is_input and not check.stands_at(first):
                check.add(OpBuilder(InsertPoint.before(first), argument.location))
            for read in usage.reads:
                self._check_read(read, f"{label}, read by {describe(read.op)}")
        if is_public(function):
            for terminator in filter(self._options.selects, terminators(function)):
                self._check_results(function, terminator)

    def _check_read(self, read: Read, label: str) -> None:
        op, role = outermost(read.op), role_of(read.op)
        loaded = [result for result in op.results if may_be_bad(result) and not is_memref(result)]
        if op not in self._ops:
            self._omissions.add(
                op, "what it reads from an argument is not checked, since it is in a scalar body"
            )
        elif role.only_moves and role is not Role.CONTROL and loaded:
            check = Check(loaded[0], label, Placement.ARGUMENT, inf=self._inf)
            if not check.stands_at(op.next_op):
                add_after(op, check, OpBuilder.after(op), (), self._lanes.routes(loaded[0]), self._lanes)
        elif may_be_bad(read.value) and not (op in self._kernels and role is Role.UNKNOWN):
            check = Check(read.value, label, Placement.ARGUMENT, inf=self._inf)
            if not check.stands_at(op.prev_op, backwards=True):
                check.add(OpBuilder.before(op))

    def _check_results(self, function: Operation, terminator: Operation) -> None:
        if terminator.results or (terminator.prev_op is not None and is_tail_call(terminator.prev_op)):
            return
        for position, value in enumerate(terminator.operands):
            # With `report=all`, only memory can have changed since its check.
            wanted = may_be_bad(value) and (self._only_new or is_memref(value))
            if wanted and not (is_empty_tensor(value) or is_device_memory(value)):
                check = Check(
                    value, return_label(function, terminator, position), Placement.RETURN, inf=self._inf
                )
                if not check.stands_at(terminator.prev_op, backwards=True):
                    check.add(OpBuilder.before(terminator))
