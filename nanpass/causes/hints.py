"""What usually mends a cause. No hint advises a step that already stands between the cause and the origin."""

import ml_dtypes

from nanpass.causes.decisions import CauseKind, Symptom
from nanpass.causes.elements import Element
from nanpass.causes.growth_words import LOOP_HINT
from nanpass.causes.local_losses import follows_overflow, is_square, sigmoid_operand
from nanpass.causes.terms import is_sum
from nanpass.causes.walk import CausePath
from nanpass.report.numbers import roughly
from nanpass.scalars.elements import mlir_name
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, POWER, SUBTRACT
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import COS, EXP, EXP2, LOG, LOG1P, LOG2, LOG10, RSQRT, SQRT, TANH

_LOGS = (LOG, LOG1P, LOG2, LOG10)
_SMALL = 1e-2


def cause_hint(path: CausePath) -> str | None:
    kind, element = path.blame.kind, path.blame.element
    if kind is CauseKind.EXACT:
        return _exact(path)
    if kind is CauseKind.WRAPAROUND:
        return "convert to a wider integer type, or to a float, before this step"
    if kind is CauseKind.ROUNDING and path.origin.node.role is Role.CAST:
        return None if keeps_origins_hint(path) else "clip to the largest value that the new type holds"
    if kind is CauseKind.CANCELLATION:
        return _cancellation(path)
    if kind is CauseKind.CONSTANT and element.computes(POWER):
        return f"keep the base and {_widen(element).removeprefix('compute ')}"
    if kind is CauseKind.UNDERFLOW and follows_overflow(element):
        return "mend the overflow that made the inf"
    if kind is CauseKind.CONSTANT or _adds_epsilon(element):
        info = ml_dtypes.finfo(element.node.dtype)
        least = float(info.eps) * abs(element.computed) or float(info.smallest_normal)
        return f"use an epsilon of at least {roughly(least, 2)}, or {_widen(element)}"
    if sigmoid_operand(element) is not None:
        if path.origin.computes(*_LOGS):
            return "use log_sigmoid, which never forms the probability"
        return "work with the logit: 1 − sigmoid(x) is sigmoid(−x), and its log is log_sigmoid(−x)"
    return _underflow(path) if kind is CauseKind.UNDERFLOW else _rounding(path)


def keeps_origins_hint(path: CausePath) -> bool:
    """An origin's own hint guesses at the cause. It stands only for an exact one, if not yet taken."""
    origin = path.origin
    if origin.node.role is Role.CAST and path.blame.kind in (CauseKind.EXACT, CauseKind.ROUNDING):
        return path.blame.rounds is None and origin.operands[0].uncast.node.role is not Role.PICK
    if path.blame.kind is not CauseKind.EXACT or cause_hint(path) is not None:
        return False
    if origin.computes(EXP):
        return not _subtracts_maximum(origin)
    return path.blame.symptom in (Symptom.LARGE, Symptom.SMALL, Symptom.INFINITE) or not _is_guarded(path)


def _exact(path: CausePath) -> str | None:
    element, origin = path.blame.element, path.origin
    if path.blame.rounds is not None:
        return LOOP_HINT
    if path.blame.is_unreached:
        return "a segment, a bin or a class is empty; leave it out, or give it a value of its own"
    if not any(each.computed == 0 for each in origin.operands) or origin.node.function is None:
        return None
    last = [each for each in (*path.steps, origin) if not each.node.only_moves][-3:]
    if origin.site.is_backward and any(x.computes(SQRT, RSQRT, POWER) and not is_square(x) for x in last):
        return "a root has an infinite slope at 0; add an epsilon inside the root"
    if element.node.role is Role.PICK and element.computed == 0:
        return "this bound lets 0 through; use a small positive one, or add an epsilon afterwards"
    return None


def _widen(element: Element) -> str:
    if element.node.dtype.itemsize >= 8:
        return "rescale the values"
    return f"compute this step in {'f32' if element.node.dtype.itemsize < 4 else 'f64'}"


def _is_epsilon(element: Element) -> bool:
    given = element.given
    return given is not None and given.node.size == 1 and bool(abs(given.computed) < _SMALL)


def _adds_epsilon(element: Element) -> bool:
    """A clamp does if its bound lies just beside the result."""
    if element.node.role is Role.PICK:
        return any(x.is_literal and 0 < abs(x.computed - element.computed) < _SMALL for x in element.operands)
    return element.computes(ADD, SUBTRACT) and any(x.computed and _is_epsilon(x) for x in element.operands)


def _is_clamped(path: CausePath) -> bool:
    return any(element.node.role is Role.PICK for element in path.steps)


def _is_guarded(path: CausePath) -> bool:
    """Whether the program already clamps the value or adds an epsilon to it."""
    return _is_clamped(path) or any(map(_adds_epsilon, (path.blame.element, *path.steps)))


def _subtracts_maximum(exponential: Element) -> bool:
    exponent = exponential.operands[0].uncast
    primitive = exponent.operands[1].uncast.node.primitive if exponent.computes(SUBTRACT) else None
    return primitive is not None and (primitive.picks or primitive.role is Role.SELECT)


def _exponential(element: Element) -> Element | None:
    """The exp that the element is, or that has only been scaled and cast to give it."""
    element = element.source
    while element.operands and (element.node.role is Role.CAST or element.computes(DIVIDE)):
        element = element.operands[0].source
    return element if element.computes(EXP, EXP2) else None


def _underflow(path: CausePath) -> str:
    element, origin = path.blame.element, path.origin
    or_bound = "" if _is_guarded(path) else ", or keep the result above a minimum"
    least = roughly(float(ml_dtypes.finfo(element.node.dtype).smallest_normal), 2)
    if not element.node.operands:
        return f"keep the values above {least}"
    if element.node.role is Role.CAST and _is_epsilon(element):
        return f"use a value of at least {least}, or keep it in {mlir_name(element.operands[0].node.dtype)}"
    if (exponential := _exponential(element)) is not None:
        is_summed = any(x.node.role.mixes_elements and is_sum(x) for x in path.steps)
        if is_summed and not _subtracts_maximum(exponential):
            return "subtract the maximum before exp, as logsumexp and softmax do"
        if any(each.computes(SQRT, RSQRT) for each in (*path.steps, origin)):
            return "move the root into the exponent: sqrt(exp(x)) is exp(x / 2)"
        if origin.computes(*_LOGS) or _subtracts_maximum(exponential):
            return "stay in log space, with log_softmax or logsumexp, so that the exp is never formed"
        return f"bound the exponent from below{or_bound}"
    function = element.node.function
    if origin.computes(*_LOGS) and function and function.is_one_of(MULTIPLY) and not is_square(element):
        return "add the logs, instead of taking the log of the product"
    if element.node.role is Role.CAST:
        source = mlir_name(element.operands[0].node.dtype)
        return f"scale the values up before the cast, or keep them in {source}"
    if element.node.dtype.itemsize < 4:
        return f"{_widen(element)}, and keep the result in that type"
    if origin.computes(*_LOGS):
        return "compute the log directly, without forming this value"
    return f"scale the values up first{or_bound}"


def _rounding(path: CausePath) -> str:
    element, lost = path.blame.element, path.blame.lost
    if element.computes(TANH) and path.origin.computes(*_LOGS):
        return "work with the value before the tanh: log(1 − tanh(x)²) is 2(log 2 − x − softplus(−2x))"
    if element.computes(EXP) and element.computed == 1:
        return "use expm1, which keeps the small difference from 1"
    if lost is not None and _exponential(lost):
        return "stay in log space, with log_softmax or logsumexp, so that the probability is never formed"
    if lost is not None and abs(element.computed) == 1 and any(each.computes(LOG) for each in path.steps):
        return "use log1p, which keeps the small addend"
    if lost is not None:
        return f"{_widen(element)}, or rearrange it so that the small term is not added to the large one"
    if _is_clamped(path):
        return f"the clamp that follows leaves no margin; move its bound inward, or {_widen(element)}"
    if element.node.role is Role.CAST:
        return f"keep this value in {mlir_name(element.operands[0].node.dtype)} until after its last use"
    if any(is_sum(each) and each.computed == 0 and not each.site.is_backward for each in path.steps):
        if element.computes(COS):
            return "use a form that does not subtract: 1 − cos(x) is 2 sin(x / 2)²"
        return f"use a form that gives the difference directly, or {_widen(element)}"
    return "clip the result to just inside its range"


def _cancellation(path: CausePath) -> str:
    element = path.blame.element
    if element.operands and is_square(element.operands[1].uncast):
        return "subtract before squaring: a variance is the mean of (x − mean(x))²"
    remedy = "rearrange the formula so that it does not subtract nearly equal values"
    if element.computed < 0 and not _is_clamped(path):
        return f"{remedy}, or clamp the result at 0"
    return f"{remedy}, or {_widen(element).replace('this step', 'both sides')}"
