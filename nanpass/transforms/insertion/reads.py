"""What a `report=new` check names as having been read by its op."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from nanpass.analysis import accesses
from nanpass.analysis.checkable import has_scalar_body
from nanpass.analysis.in_place import InPlace
from nanpass.analysis.opaque_types import is_opaque
from nanpass.dialects.checks import READ_GROUPS, HeldOp, is_helper
from nanpass.interpreter.redundancy import masked_op, only_hands_on
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import References
from nanpass.ir.ops import op_name
from nanpass.semantics.roles import Role

_REDUCING_LOOPS = ("scf.parallel", "affine.parallel")


class Reads:
    def __init__(
        self, references: References, in_place: InPlace, is_checkable: Callable[[SSAValue], bool]
    ) -> None:
        self._references, self._in_place, self._is_checkable = references, in_place, is_checkable

    def of(self, op: Operation) -> list[SSAValue] | None:
        """The float values that the op reads. None if it only hands on values that a check cannot follow."""
        role = role_of(masked_op(op))
        read = dict.fromkeys((*accesses.operands_read(op), *accesses.read_in_regions(op)))
        floats = [value for value in read if self._is_checkable(value) and not _holds_no_data(value)]
        if role.only_moves and any(is_opaque(value.type) for value in read):
            return None
        if role is Role.MEMORY and not floats:
            return None
        # Whatever is new here fails a check inside first, so it is not worth a scan before each entry.
        checked_inside = role is Role.CONTROL and (op.regions or self._references.functions(op))
        if checked_inside and op_name(op) not in _REDUCING_LOOPS:
            changing = any(map(accesses.is_memref, floats)) or self._in_place.overwritten(op, floats)
            return None if changing or len({value.type for value in floats}) >= READ_GROUPS else floats
        return floats

    def kept_for_after(
        self, op: Operation, reads: Sequence[SSAValue], written: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """As a check takes them. A record made before the op stands in for one that it may change."""
        changed = self._changed_by(op, reads, written)
        return _grouped(op, [_record(op, value) if value in changed else value for value in reads])

    def _changed_by(
        self, op: Operation, reads: Sequence[SSAValue], written: Sequence[SSAValue]
    ) -> list[SSAValue]:
        tensors = self._in_place.overwritten(op, reads)
        # Lowering drops the check of an op that only hands on, and with it the use of what the op read.
        changed = [] if tensors and only_hands_on(op, reads) else tensors
        if memrefs := list(filter(accesses.is_memref, reads)):
            unpredictable = (
                op_name(op) == "func.call"
                or role_of(op) is Role.UNKNOWN
                or (op.regions and not has_scalar_body(op))
            )
            changed += (
                value
                for value in memrefs
                if unpredictable or any(accesses.may_alias(value, other) for other in written)
            )
        return changed


def _record(op: Operation, value: SSAValue) -> SSAValue:
    return OpBuilder.before(op).add(HeldOp(value)).mask


def _grouped(op: Operation, reads: Collection[SSAValue]) -> list[SSAValue]:
    """The reads by type, and then the records. Values of more types than a check takes are recorded here."""
    if len(reads) < 2:
        return list(reads)
    groups: dict[Attribute, list[SSAValue]] = defaultdict(list)
    records: list[SSAValue] = []
    for value in reads:
        if type(value.owner) is HeldOp:
            records.append(value)
        elif value.type not in groups and len(groups) == READ_GROUPS - 1:
            records.append(_record(op, value))
        else:
            groups[value.type].append(value)
    return [value for group in groups.values() for value in group] + records


def _holds_no_data(value: SSAValue) -> bool:
    return accesses.is_empty_tensor(value) or (isinstance(value, OpResult) and is_helper(value.op))
