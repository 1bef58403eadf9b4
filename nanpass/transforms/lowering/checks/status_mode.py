"""Status mode: checks become flags in a value that is passed through control flow and calls, and returned."""

from collections import defaultdict
from functools import partial

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, SymbolRefAttr
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from nanpass import status
from nanpass.dialects.checks import HeldOp
from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import decoded
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.ops import children, op_name, symbol_references
from nanpass.transforms.lowering.checks.control_flow import StatusCarrier
from nanpass.transforms.lowering.checks.linalg_status import LinalgStatus
from nanpass.transforms.lowering.checks.probes import Prober, is_check, refusal
from nanpass.transforms.lowering.checks.runtime import Runtime
from nanpass.transforms.lowering.checks.scans import kinds_of, lower_held
from nanpass.transforms.lowering.checks.signatures import add_function_result, add_result
from nanpass.transforms.lowering.checks.stablehlo_status import StablehloStatus
from nanpass.transforms.lowering.checks.status_writer import StatusWriter
from nanpass.transforms.lowering.scopes import is_sharded, is_stablehlo, modules

# The ops that name a function, by its name.
_Users = dict[str, list[Operation]]


def lower_to_status(root: Operation, *, for_cpu: bool = False, portable: bool = False) -> list[Operation]:
    """Lowers the checks and flag ops in place, and gives them in the order of the table of labels.

    Each nested module has its own table; their checks are given one module after the other.
    """
    lowered = (_lower_module(it, ops, Runtime(it, portable=portable), for_cpu) for it, ops in modules(root))
    return [check for checks in lowered for check in checks]


def _lower_module(
    module: Operation, ops: list[Operation], runtime: Runtime, for_cpu: bool
) -> list[Operation]:
    checks = [op for op in ops if is_check(op)]
    if checks and status.LABELS_ATTRIBUTE in module.attributes:
        raise UnsupportedError("the module already returns a status; add all checks before lowering it")
    on_tensors = all(isinstance(t, builtin.TensorType) for check in checks for t in check.operand_types)
    writer: StatusWriter = LinalgStatus(runtime, len(checks))
    if not on_tensors and is_stablehlo(ops):
        _refuse_unranked(checks)
    if on_tensors and is_stablehlo(ops):
        writer = StablehloStatus(runtime, len(checks), sharded=is_sharded(module, ops), for_cpu=for_cpu)
    functions = [op for op in children(module) if op_name(op) == "func.func" and op.regions[0].blocks]
    carrier = StatusCarrier(writer, Prober(ops), checks)
    for op in ops:
        if isinstance(op, HeldOp):
            lower_held(op, partial(kinds_of, runtime, OpBuilder.before(op)))
    if not checks:
        return []

    users = _symbol_users(ops)
    _find_carriers(carrier, module, users)
    # An entry returns a status even if no check of its can fail, so that its callers need not know.
    functions = [f for f in functions if f in carrier.carriers or _is_entry(f, users[decoded(f, "sym_name")])]
    for function in functions:
        add_function_result(function, writer.type)
        for call in users[decoded(function, "sym_name")]:
            add_result(call, writer.type)
    for function in functions:
        carrier.carry_through_region(function.regions[0])
    module.attributes[status.VERSION_ATTRIBUTE] = builtin.IntegerAttr(status.VERSION, builtin.i32)
    module.attributes[status.LABELS_ATTRIBUTE] = ArrayAttr([check.attributes["label"] for check in checks])
    return checks


def _refuse_unranked(checks: list[Operation]) -> None:
    for check in checks:
        for type_ in check.operand_types:
            if isinstance(type_, builtin.UnrankedTensorType):
                raise refusal(
                    check, f"{type_} has no rank, which StableHLO needs; cast it to a ranked type first"
                )


def _symbol_users(ops: list[Operation]) -> _Users:
    users: _Users = defaultdict(list)
    for op in ops:
        for reference in symbol_references(op):
            users[reference.root_reference.data].append(op)
    return users


def _is_entry(function: Operation, users: list[Operation]) -> bool:
    public = decoded(function, "sym_visibility", "public") == "public"
    return not users or public and all(op_name(user) == "func.call" for user in users)


def _find_carriers(carrier: StatusCarrier, module: Operation, users: _Users) -> None:
    """Marks each op that a status must come out of, and refuses a check whose status would be lost."""
    pending = [(check, check) for check in carrier.probes]
    while pending:
        op, check = pending.pop()
        parent = op.parent_op()
        assert parent is not None
        if parent in carrier.carriers:
            continue
        carrier.carriers.add(parent)
        if parent is module:
            raise refusal(check, "it is outside any `func.func`, so nothing can return its status")
        if op_name(parent) == "func.func" and parent.parent_op() is module:
            name = decoded(parent, "sym_name")
            users[name] = [_as_call(user, name, check) for user in users[name]]
            carrier.carriers.update(users[name])
            pending.extend((call, check) for call in users[name])
        elif carrier.passes_through(parent):
            pending.append((parent, check))
        else:
            raise refusal(
                check,
                f"it runs in the body of a `{op_name(parent)}`, which cannot return a status; "
                "check that op's results instead",
            )


def _as_call(user: Operation, callee: str, check: Operation) -> Operation:
    if op_name(user) == "func.call":
        return user
    if op_name(user) != "stablehlo.composite":
        raise refusal(
            check, f"it runs in @{callee}, which a `{op_name(user)}` uses: that cannot return a status"
        )
    # A composite means what its decomposition does, but a compiler that knows its name would skip the checks.
    builder = OpBuilder.before(user)
    call = builder.op("func.call", user.operands, user.result_types, callee=SymbolRefAttr(callee))
    for old, new in zip(user.results, call.results):
        old.replace_all_uses_with(new)
    Rewriter.erase_op(user)
    return call
