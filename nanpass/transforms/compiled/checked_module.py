"""A copy of the program whose checks have become a status result, ready for a compiler."""

from collections.abc import Collection
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass.analysis.nan_tests import nan_tests
from nanpass.interpreter.jumps import name_loops
from nanpass.ir.attributes import decoded
from nanpass.ir.extract import extract_function
from nanpass.ir.ops import children, op_name, walk
from nanpass.scalars.elements import Array
from nanpass.status import Failure, decode_status
from nanpass.transforms.compiled.allowed import AllowedOrigin
from nanpass.transforms.compiled.hoisting import hoist_checks
from nanpass.transforms.compiled.instrument import insert_watches
from nanpass.transforms.compiled.watches import plan_watches
from nanpass.transforms.keep_nans import keep_nans
from nanpass.transforms.lowering.checks.probes import is_check
from nanpass.transforms.lowering.checks.status_mode import lower_to_status


@dataclass(frozen=True)
class CheckedModule:
    module: ModuleOp
    name: str
    """The entry, and the module's one public function. If there are checks, its last result is the status."""
    subjects: list[Operation]
    """For each check, the op that it is about."""
    unchecked: list[Operation]
    """See `Watches.unchecked`."""

    @property
    def entry(self) -> Operation:
        return next(op for op in children(self.module) if decoded(op, "sym_name", None) == self.name)

    def failures(self, status: Array) -> list[Failure]:
        """The first to fail comes first. The status may be padded."""
        decoded_status = decode_status(self.module, status[: 1 + len(self.subjects)])
        first = decoded_status.first
        return sorted(
            decoded_status.failures, key=lambda failure: first is None or failure.check != first.check
        )


def with_watches(
    entry: Operation,
    *,
    warnings: bool,
    infinite_arguments: Collection[int] = (),
    pessimistic: bool = False,
    allowed: Collection[AllowedOrigin] = (),
    allowed_results: Collection[int] = (),
    for_cpu: bool = False,
) -> CheckedModule:
    """The reduced set of checks, besides those that the program holds. See `plan_watches`."""
    module, entry = _stock_copy(entry)
    name_loops(module)
    watches = plan_watches(
        entry,
        warnings=warnings,
        infinite_arguments=infinite_arguments,
        pessimistic=pessimistic,
        allowed=allowed,
        allowed_results=allowed_results,
    )
    about = insert_watches(watches)
    hoist_checks(module, about)
    return _lowered(module, entry, about, watches.unchecked, for_cpu)


def with_own_checks(entry: Operation) -> CheckedModule:
    """Only the checks that the program holds."""
    return _lowered(*_stock_copy(entry), {}, [])


def _lowered(
    module: ModuleOp,
    entry: Operation,
    about: dict[Operation, Operation],
    unchecked: list[Operation],
    for_cpu: bool = False,
) -> CheckedModule:
    name = decoded(entry, "sym_name")
    for op in walk(module):
        if op_name(op) == "nanpass.check" and op not in about and isinstance(op.operands[0].owner, Operation):
            about[op] = op.operands[0].owner
    _keep_nans(module, about)
    return CheckedModule(
        module,
        name,
        [about.get(check, check) for check in lower_to_status(module, for_cpu=for_cpu)],
        unchecked,
    )


def _keep_nans(module: ModuleOp, checks: Collection[Operation]) -> None:
    if any("fastmath" in op.properties or "fastmath" in op.attributes for op in walk(module)):
        keep_nans(module, [*checks, *nan_tests(module)])


def _stock_copy(entry: Operation) -> tuple[ModuleOp, Operation]:
    """A module of the entry and what it reaches, where checks are the only `nanpass` ops."""
    module, entry = extract_function(entry)
    if any(op_name(op).startswith("nanpass.") and not is_check(op) for op in walk(module)):
        from nanpass.transforms.lowering.dialect.tensor_ops import lower_tensor_ops

        _keep_nans(module, ())
        lower_tensor_ops(module)
    return module, entry
