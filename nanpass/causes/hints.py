"""What usually mends a cause. No hint advises a step that already stands between the cause and the origin."""

import ml_dtypes

from nanpass.causes.cells import Cell
from nanpass.causes.decisions import CauseKind, Trouble
from nanpass.causes.local_losses import follows_overflow, is_square, sigmoid_operand
from nanpass.causes.phrases import roughly
from nanpass.causes.terms import is_sum
from nanpass.causes.walk import Way
from nanpass.scalars.elements import mlir_name
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, POWER, SUBTRACT
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import COS, EXP, EXP2, LOG, LOG1P, LOG2, LOG10, RSQRT, SQRT, TANH

_LOGS = (LOG, LOG1P, LOG2, LOG10)
_SMALL = 1e-2


def cause_hint(way: Way) -> str | None:
    kind, cell = way.blame.kind, way.blame.cell
    if kind is CauseKind.EXACT:
        return _exact(way)
    if kind is CauseKind.WRAPAROUND:
        return "convert to a wider integer type, or to a float, before this step"
    if kind is CauseKind.ROUNDING and way.origin.node.role is Role.CAST:
        return None if keeps_origins_hint(way) else "clip to the largest value that the new type holds"
    if kind is CauseKind.CANCELLATION:
        return _cancellation(way)
    if kind is CauseKind.CONSTANT and cell.computes(POWER):
        return f"keep the base and {_widen(cell).removeprefix('compute ')}"
    if kind is CauseKind.UNDERFLOW and follows_overflow(cell):
        return "mend the overflow that made the inf"
    if kind is CauseKind.CONSTANT or _adds_epsilon(cell):
        info = ml_dtypes.finfo(cell.node.dtype)
        least = float(info.eps) * abs(cell.real) or float(info.smallest_normal)
        return f"use an epsilon of at least {roughly(least, 2)}, or {_widen(cell)}"
    if sigmoid_operand(cell) is not None:
        if way.origin.computes(*_LOGS):
            return "use log_sigmoid, which never forms the probability"
        return "work with the logit: 1 − sigmoid(x) is sigmoid(−x), and its log is log_sigmoid(−x)"
    return _underflow(way) if kind is CauseKind.UNDERFLOW else _rounding(way)


def keeps_origins_hint(way: Way) -> bool:
    """An origin's own hint guesses at the cause. It stands only for an exact one, if not yet taken."""
    origin = way.origin
    if origin.node.role is Role.CAST and way.blame.kind in (CauseKind.EXACT, CauseKind.ROUNDING):
        return way.blame.earlier is None and origin.operands[0].uncast.node.role is not Role.PICK
    if way.blame.kind is not CauseKind.EXACT or cause_hint(way) is not None:
        return False
    if origin.computes(EXP):
        return not _subtracts_maximum(origin)
    return way.blame.trouble in (Trouble.LARGE, Trouble.SMALL, Trouble.INFINITE) or not _is_guarded(way)


def _exact(way: Way) -> str | None:
    cell, origin = way.blame.cell, way.origin
    if way.blame.earlier is not None:
        return "the loop diverges, and a wider type would only delay that; check its step size or weights"
    if way.blame.is_unreached:
        return "a segment, a bin or a class is empty; leave it out, or give it a value of its own"
    if not any(each.real == 0 for each in origin.operands) or origin.node.function is None:
        return None
    last = [each for each in (*way.steps, origin) if not each.node.only_moves][-3:]
    if origin.site.is_backward and any(x.computes(SQRT, RSQRT, POWER) and not is_square(x) for x in last):
        return "a root has an infinite slope at 0; add an epsilon inside the root"
    if cell.node.role is Role.PICK and cell.real == 0:
        return "this bound lets 0 through; use a small positive one, or add an epsilon afterwards"
    return None


def _widen(cell: Cell) -> str:
    if cell.node.dtype.itemsize >= 8:
        return "rescale the values"
    return f"compute this step in {'f32' if cell.node.dtype.itemsize < 4 else 'f64'}"


def _is_epsilon(cell: Cell) -> bool:
    given = cell.given
    return given is not None and given.node.size == 1 and bool(abs(given.real) < _SMALL)


def _adds_epsilon(cell: Cell) -> bool:
    """A clamp does if its bound lies just beside the result."""
    if cell.node.role is Role.PICK:
        return any(x.is_literal and 0 < abs(x.real - cell.real) < _SMALL for x in cell.operands)
    return cell.computes(ADD, SUBTRACT) and any(x.real and _is_epsilon(x) for x in cell.operands)


def _is_clamped(way: Way) -> bool:
    return any(cell.node.role is Role.PICK for cell in way.steps)


def _is_guarded(way: Way) -> bool:
    """Whether the program already clamps the value or adds an epsilon to it."""
    return _is_clamped(way) or any(map(_adds_epsilon, (way.blame.cell, *way.steps)))


def _subtracts_maximum(exponential: Cell) -> bool:
    exponent = exponential.operands[0].uncast
    primitive = exponent.operands[1].uncast.node.primitive if exponent.computes(SUBTRACT) else None
    return primitive is not None and (primitive.picks or primitive.role is Role.SELECT)


def _exponential(cell: Cell) -> Cell | None:
    """The exp that the element is, or that has only been scaled and cast to give it."""
    cell = cell.source
    while cell.operands and (cell.node.role is Role.CAST or cell.computes(DIVIDE)):
        cell = cell.operands[0].source
    return cell if cell.computes(EXP, EXP2) else None


def _underflow(way: Way) -> str:
    cell, origin = way.blame.cell, way.origin
    or_bound = "" if _is_guarded(way) else ", or keep the result above a minimum"
    least = roughly(float(ml_dtypes.finfo(cell.node.dtype).smallest_normal), 2)
    if not cell.node.operands:
        return f"keep the values above {least}"
    if cell.node.role is Role.CAST and _is_epsilon(cell):
        return f"use a value of at least {least}, or keep it in {mlir_name(cell.operands[0].node.dtype)}"
    if (exponential := _exponential(cell)) is not None:
        is_summed = any(x.node.role.mixes_elements and is_sum(x) for x in way.steps)
        if is_summed and not _subtracts_maximum(exponential):
            return "subtract the maximum before exp, as logsumexp and softmax do"
        if any(each.computes(SQRT, RSQRT) for each in (*way.steps, origin)):
            return "move the root into the exponent: sqrt(exp(x)) is exp(x / 2)"
        if origin.computes(*_LOGS) or _subtracts_maximum(exponential):
            return "stay in log space, with log_softmax or logsumexp, so that the exp is never formed"
        return f"bound the exponent from below{or_bound}"
    function = cell.node.function
    if origin.computes(*_LOGS) and function and function.is_one_of(MULTIPLY) and not is_square(cell):
        return "add the logs, instead of taking the log of the product"
    if cell.node.role is Role.CAST:
        return (
            f"scale the values up before the cast, or keep them in {mlir_name(cell.operands[0].node.dtype)}"
        )
    if cell.node.dtype.itemsize < 4:
        return f"{_widen(cell)}, and keep the result in that type"
    if origin.computes(*_LOGS):
        return "compute the log directly, without forming this value"
    return f"scale the values up first{or_bound}"


def _rounding(way: Way) -> str:
    cell, lost = way.blame.cell, way.blame.lost
    if cell.computes(TANH) and way.origin.computes(*_LOGS):
        return "work with the value before the tanh: log(1 − tanh(x)²) is 2(log 2 − x − softplus(−2x))"
    if cell.computes(EXP) and cell.real == 1:
        return "use expm1, which keeps the small difference from 1"
    if lost is not None and _exponential(lost):
        return "stay in log space, with log_softmax or logsumexp, so that the probability is never formed"
    if lost is not None and abs(cell.real) == 1 and any(each.computes(LOG) for each in way.steps):
        return "use log1p, which keeps the small addend"
    if lost is not None:
        return f"{_widen(cell)}, or rearrange it so that the small term is not added to the large one"
    if _is_clamped(way):
        return f"the clamp that follows leaves no margin; move its bound inward, or {_widen(cell)}"
    if cell.node.role is Role.CAST:
        return f"keep this value in {mlir_name(cell.operands[0].node.dtype)} until after its last use"
    if any(is_sum(each) and each.real == 0 and not each.site.is_backward for each in way.steps):
        if cell.computes(COS):
            return "use a form that does not subtract: 1 − cos(x) is 2 sin(x / 2)²"
        return f"use a form that gives the difference directly, or {_widen(cell)}"
    return "clip the result to just inside its range"


def _cancellation(way: Way) -> str:
    cell = way.blame.cell
    if cell.operands and is_square(cell.operands[1].uncast):
        return "subtract before squaring: a variance is the mean of (x − mean(x))²"
    remedy = "rearrange the formula so that it does not subtract nearly equal values"
    if cell.real < 0 and not _is_clamped(way):
        return f"{remedy}, or clamp the result at 0"
    return f"{remedy}, or {_widen(cell).replace('this step', 'both sides')}"
