"""The hints: one table of patterns, in which the first that fits gives its advice.

A pattern is a function of what is known. It gives False, True, or the values for its text. Advice that can be
tried on the tape is tried before it is given, and what is only likely is worded so. Each entry has a test
that follows its advice and gets a finite, right result.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import ml_dtypes

from nanpass.causes import idioms
from nanpass.causes.calls import (
    is_draw,
    is_dropout,
    is_inside,
    is_relu,
    is_same_call,
    library_name,
    steps_behind,
)
from nanpass.causes.cases import Case
from nanpass.causes.decisions import CauseKind, Symptom
from nanpass.causes.diagnoses import takes_epsilon
from nanpass.causes.epsilons import rounds_away
from nanpass.causes.growth_words import AT_ONCE, is_learnt, series_words
from nanpass.causes.local_losses import follows_overflow, is_own_difference, is_square, sigmoid_operand
from nanpass.causes.trials import values_of
from nanpass.causes.wording import dead_unit, shown
from nanpass.history.onsets import Growth, Rise
from nanpass.history.series import Kind
from nanpass.interpreter.parameters import is_parameter
from nanpass.ir import metadata
from nanpass.ir.locations import location_name
from nanpass.origins.kinds import EventKind
from nanpass.report.numbers import roughly, significant
from nanpass.scalars.elements import is_float, mlir_name
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, POWER, RECIPROCAL, SUBTRACT
from nanpass.semantics.problems import Problem
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import ATANH, COS, EXP, LOG, LOG1P, LOG2, LOG10, TANH


class Rounds(NamedTuple):
    """A value grows in a loop."""

    is_exponential: bool
    is_backward: bool = False


class Trend(NamedTuple):
    """Tensors have grown over the steps of a run."""

    growths: Sequence[Growth]
    rise: Rise | None
    is_leap: bool


class Hint(NamedTuple):
    text: str
    fits: Callable[[Any], object]
    subject: type


HINTS: dict[str, Hint] = {}
_Pattern = TypeVar("_Pattern", bound=Callable[[Any], object])
_LOGS = (LOG, LOG1P, LOG2, LOG10)
_EPSILONS = (1e-12, 1e-8, 1e-6, 1e-4, 1e-2)
_PAST_EDGE = 1e-3
_LOSSES = (CauseKind.UNDERFLOW, CauseKind.ROUNDING, CauseKind.CANCELLATION, CauseKind.CONSTANT)


def hint_for(subject: Case | Rounds | Trend) -> str | None:
    for each in HINTS.values():
        if isinstance(subject, each.subject) and (found := each.fits(subject)):
            return each.text.format_map(found if isinstance(found, Mapping) else {})
    return None


def _hint(text: str, subject: type = Case) -> Callable[[_Pattern], _Pattern]:
    def add(pattern: _Pattern) -> _Pattern:
        HINTS[pattern.__name__.lstrip("_")] = Hint(text, pattern, subject)
        return pattern

    return add


def _for(problem: Problem, text: str) -> None:
    HINTS[problem.value] = Hint(text, lambda case: case.finding.problem is problem, Case)


# Faults whatever made the value


@_hint("a `where` does not shield the gradient of its unused branch; make that branch's input safe too")
def _unused_branch(case: Case) -> object:
    return any(link.event == EventKind.UNSELECTED for link in case.finding.chain)


@_hint("0 × NaN is NaN, so a product cannot mask it; replace the NaN with a `where` before any arithmetic")
def _nan_times_zero(case: Case) -> object:
    return case.finding.evidence is not None and case.finding.evidence.origin.meets_zero


@_hint("if the NaN marks missing data, leave it out of this step, with nanmean, nansum or a mask")
def _missing_data(case: Case) -> object:
    return any(link.event == EventKind.MIXED for link in case.finding.chain)


_for(Problem.GIVEN_NAN, "the fault is upstream of this program, in whatever made the input")
_for(
    Problem.SPOILT_PARAMETER,
    "it may never have been initialised, as after torch.empty or to_empty; else an earlier step or a "
    "checkpoint has spoilt it",
)
_for(Problem.SETTING, "look at what sets it; a schedule may have run past its last step")
_for(Problem.UNWRITTEN, "write every element first; whatever is added to must start from zeros")
_for(
    Problem.MASKED_LANE,
    "give those lanes a value that does no harm, such as 0 for a sum and -inf for a maximum",
)
_for(Problem.NOT_STORED, "check the store's offsets and mask, and round the grid up with `triton.cdiv`")
_for(Problem.OUT_OF_BOUNDS, "check the offsets and the grid, and mask the lanes that lie beyond the tensor")
_for(Problem.BETWEEN_STRIDES, "multiply the offsets by the tensor's strides, or make it contiguous first")
_for(Problem.RACE, "write to another tensor than the one that is read, or update it with an atomic")
_for(Problem.PADDING, "make the block's size divide the array's, or mask the last block with a `where`")
_for(
    Problem.INDEX,
    "check the indices against the size of the table; JAX fills in NaN for one that is out of range",
)
_for(Problem.NO_ELEMENTS, "skip an empty selection, or divide its sum by a count of at least 1")
_for(
    Problem.TOO_FEW_ELEMENTS,
    "a variance needs more elements than its correction; use more, or pass correction=0 or ddof=0",
)
_for(
    Problem.TARGETS_IGNORED,
    "every target is ignored or weighs 0; skip such a batch, or sum the loss and divide it yourself",
)
_for(
    Problem.CANNOT_ALIGN,
    "check the lengths after any downsampling, or pass zero_infinity=True to skip such samples",
)
_for(Problem.LOG_TARGET, "give the exp of the target, or in PyTorch pass log_target=True")
_for(Problem.NEGATIVE_TARGET, "the target must hold probabilities; if these are logits, take their softmax")
_for(Problem.TARGET_MASKED, "leave each sample's own target unmasked, or leave such samples out of the loss")
_for(Problem.MASK_SUMMED, "sum only the elements that are not masked; label smoothing sums over all classes")
_for(
    Problem.OUTSIDE_SUPPORT,
    "the value may lie outside the support; leave such samples out, or widen the distribution",
)
_for(Problem.EQUAL_VALUES, "split them with a small diagonal of unequal entries, or use the values alone")
_for(Problem.NEGATIVE_DETERMINANT, "if it is the log of its size that you need, use slogdet")
_for(Problem.NO_ZERO, "give an all-zero block the smallest scale, 2^-127")
_for(Problem.NO_INF, "use a finite value for the mask")


@_hint("look for a row or a column that is zero or repeats others{remedy}")
def _singular(case: Case) -> object:
    remedy = "" if case.finding.backward else "; if that is expected, add a small multiple of the identity"
    return case.finding.problem is Problem.SINGULAR and {"remedy": remedy}


@_hint("add {jitter} times the identity, which is large enough to survive rounding")
def _jitter(case: Case) -> object:
    return case.jitter is not None and {"jitter": roughly(case.jitter)}


@_hint("build the matrix so that it is positive definite, as L @ L.T plus a positive diagonal is")
def _not_definite(case: Case) -> object:
    return case.finding.problem is Problem.NOT_DEFINITE and case.is_of(CauseKind.EXACT)


@_hint("a segment, a bin or a class is empty; leave it out, or give it a value of its own")
def _empty_segment(case: Case) -> object:
    return case.blame is not None and case.blame.is_unreached


@_hint("where a row's maximum is -inf, subtract 0 instead; a row that all blocks mask needs its own result")
def _block_masked(case: Case) -> object:
    return case.finding.problem is Problem.ROW_MASKED and case.finding.is_in_kernel


@_hint("leave one element of each row unmasked, or give such rows a result of their own")
def _row_masked(case: Case) -> object:
    is_summed = any(idioms.is_masked_exp(each) for each in case.way) and any(map(idioms.is_fold, case.way))
    return case.finding.problem is Problem.ROW_MASKED or is_summed


@_hint("a masked class has a log probability of -inf, and 0 × -inf is NaN; mask with a large finite number")
def _masked_log_probability(case: Case) -> object:
    is_shifted = any(each.computes(SUBTRACT) and each.computed == -math.inf for each in case.way)
    return case.finding.problem is Problem.INF_TIMES_ZERO and is_shifted


@_hint("0 × inf is NaN; apply the mask with a `where`, and not by a product")
def _inf_times_zero(case: Case) -> object:
    return case.finding.problem is Problem.INF_TIMES_ZERO and not case.is_inside_call


# Precision was lost


@_hint("convert to a wider integer type, or to a float, before this step")
def _wraparound(case: Case) -> object:
    return case.is_of(CauseKind.WRAPAROUND)


@_hint("clip to the largest value that the new type holds")
def _rounded_out_of_range(case: Case) -> object:
    return case.is_of(CauseKind.ROUNDING) and case.finding.problem is Problem.OUT_OF_RANGE


@_hint("subtract before squaring: a variance is the mean of (x − mean(x))²")
def _variance(case: Case) -> object:
    operands = case.way[0].operands if case.is_of(CauseKind.CANCELLATION) else ()
    return len(operands) == 2 and is_square(operands[1].uncast)


@_hint("rearrange the formula so that it does not subtract nearly equal values{remedy}")
def _cancellation(case: Case) -> object:
    if not case.is_of(CauseKind.CANCELLATION):
        return False
    element = case.way[0]
    if element.computed < 0 and not idioms.is_clamped(case.way[1:]) and case.is_mended_by(element, 0):
        return {"remedy": ", or clamp the result at 0"}
    wide = idioms.type_that_keeps(element)
    return {"remedy": f", or compute both sides in {wide}" if wide and idioms.shadow_is_good(case) else ""}


@_hint("keep the base, and compute this step, in f32")
def _rounded_base(case: Case) -> object:
    return case.is_of(CauseKind.CONSTANT) and case.way[0].computes(POWER)


@_hint("mend the overflow that made the inf")
def _after_overflow(case: Case) -> object:
    return case.is_of(CauseKind.UNDERFLOW) and follows_overflow(case.way[0])


@_hint("use log1p, which keeps the small addend")
def _log1p(case: Case) -> object:
    is_lost = (
        case.is_of(CauseKind.ROUNDING) and case.blame and case.blame.lost and abs(case.way[0].computed) == 1
    )
    return is_lost and any(each.computes(LOG) for each in case.way)


@_hint("use an epsilon of at least {least}{or_wider}")
def _lost_epsilon(case: Case) -> object:
    if not case.is_of(CauseKind.CONSTANT) and not (case.is_of(*_LOSSES) and idioms.has_epsilon(case.way[0])):
        return False
    element = case.way[0]
    info, value = ml_dtypes.finfo(element.node.dtype), float(element.computed)
    least = float(info.eps) * abs(value) or float(info.smallest_normal)
    for size in (least, *(each for each in _EPSILONS if each > least)):
        if case.is_mended_by(element, value + size, value - size):
            is_narrow = element.node.dtype.itemsize < 4
            return {
                "least": roughly(size * 1.05, 2),
                "or_wider": ", or compute from this step on in f32" if is_narrow else "",
            }
    return False


@_hint("use log_sigmoid, which never forms the probability")
def _log_of_sigmoid(case: Case) -> object:
    return case.is_of(*_LOSSES) and sigmoid_operand(case.way[0]) and idioms.origin_computes(case, *_LOGS)


@_hint("work with the logit: 1 − sigmoid(x) is sigmoid(−x), and 1 / sigmoid(x) is 1 + exp(−x)")
def _saturated_sigmoid(case: Case) -> object:
    return case.is_of(CauseKind.ROUNDING) and sigmoid_operand(case.way[0])


@_hint("work with the value before the tanh: log(1 − tanh(x)²) is 2(log 2 − x − softplus(−2x))")
def _log_of_tanh(case: Case) -> object:
    return (
        case.is_of(CauseKind.ROUNDING) and case.way[0].computes(TANH) and idioms.origin_computes(case, *_LOGS)
    )


@_hint("keep the value from before the tanh, since its inverse cannot bring that back")
def _inverse_of_tanh(case: Case) -> object:
    return (
        case.is_of(CauseKind.ROUNDING) and case.way[0].computes(TANH) and idioms.origin_computes(case, ATANH)
    )


@_hint("use expm1, which keeps the small difference from 1")
def _expm1(case: Case) -> object:
    return case.is_of(CauseKind.ROUNDING) and case.way[0].computes(EXP) and case.way[0].computed == 1


@_hint("use a form that does not subtract: 1 − cos(x) is 2 sin(x / 2)²")
def _one_minus_cosine(case: Case) -> object:
    return case.is_of(CauseKind.ROUNDING) and case.way[0].computes(COS) and idioms.is_subtracted_away(case)


@_hint("subtract the maximum before exp, as logsumexp and softmax do")
def _softmax_written_out(case: Case) -> object:
    if case.is_of(CauseKind.UNDERFLOW) and (exponential := idioms.exponential(case.way[0])) is not None:
        return any(map(idioms.is_fold, case.way)) and not idioms.subtracts_maximum(exponential)
    return idioms.is_overflowed_exp(case) and idioms.is_only_normalised(case.origin)


@_hint("stay in log space, with log_softmax or logsumexp, so that the probability is never formed")
def _log_space(case: Case) -> object:
    if case.blame is None or not idioms.origin_computes(case, *_LOGS):
        return False
    lost = case.blame.element if case.is_of(CauseKind.UNDERFLOW) else case.blame.lost
    is_log1p = case.blame.lost is not None and any(each.is_literal for each in case.way[0].operands)
    return lost is not None and idioms.exponential(lost) is not None and not is_log1p


@_hint("add the logs, instead of taking the log of the product")
def _log_of_product(case: Case) -> object:
    element = case.way[0] if case.is_of(CauseKind.UNDERFLOW) else None
    function = element and not is_square(element) and element.node.function
    return function and function.is_one_of(MULTIPLY) and idioms.origin_computes(case, *_LOGS)


@_hint("keep the values above {least}, since smaller ones count as 0 here")
def _flushed(case: Case) -> object:
    is_given = case.is_of(CauseKind.UNDERFLOW) and not case.way[0].node.operands
    return is_given and {"least": roughly(float(ml_dtypes.finfo(case.way[0].node.dtype).smallest_normal), 2)}


@_hint("keep this value in {source} until after its last use")
def _narrowed(case: Case) -> object:
    if not case.is_of(*_LOSSES) or case.way[0].node.role is not Role.CAST or not idioms.shadow_is_good(case):
        return False
    source = case.way[0].operands[0].node.dtype
    return is_float(source) and {"source": mlir_name(source)}


@_hint("clip the result to just inside its range")
def _rounded_onto_edge(case: Case) -> object:
    if (
        not case.is_of(CauseKind.ROUNDING)
        or (case.blame and case.blame.lost)
        or idioms.is_subtracted_away(case)
    ):
        return False
    return not idioms.is_clamped(case.way[1:]) and case.finding.problem in (
        Problem.POLE,
        Problem.DOMAIN,
        Problem.NO_SLOPE,
    )


@_hint("the clamp that follows leaves no margin; move its bound inward")
def _clamp_without_margin(case: Case) -> object:
    return (
        case.is_of(CauseKind.ROUNDING)
        and idioms.is_clamped(case.way[1:])
        and case.culprit
        and case.culprit.side
    )


@_hint("compute the log directly, as slogdet and log_ndtr do, without forming this value")
def _log_of_tiny(case: Case) -> object:
    is_routine = case.is_of(CauseKind.UNDERFLOW) and not case.way[0].computes(MULTIPLY, DIVIDE, POWER, ADD)
    return is_routine and case.way[0].node.dtype.itemsize >= 4 and idioms.origin_computes(case, *_LOGS)


@_hint("compute from this step on in {wide}")
def _wider_after_loss(case: Case) -> object:
    wide = (
        idioms.type_that_keeps(case.way[0]) if case.is_of(*_LOSSES) and idioms.shadow_is_good(case) else None
    )
    return wide and {"wide": wide}


# A value is too large or too small


@_hint("`{name}` looks like memory that was never initialised, as after torch.empty or to_empty")
def _raw_memory(case: Case) -> object:
    argument = case.way[0].node.argument if case.is_of(CauseKind.EXACT) else None
    is_raw = argument is not None and is_parameter(argument) and idioms.looks_unset(case.way[0])
    return is_raw and argument and {"name": location_name(argument.location)}


@_hint("use a form that never forms a large exp, such as softplus, logaddexp or sigmoid")
def _one_plus_exp(case: Case) -> object:
    return idioms.is_overflowed_exp(case) and idioms.is_added_to_one(case.origin)


@_hint("the divisor is nearly 0; keep its size above {least}, since a test for 0 alone lets it through")
def _tiny_divisor(case: Case) -> object:
    origin = case.origin
    if (
        origin is None
        or case.finding.problem is not Problem.OVERFLOW
        or not origin.computes(DIVIDE, RECIPROCAL)
    ):
        return False
    *dividend, divisor = origin.operands
    info = ml_dtypes.finfo(origin.node.dtype)
    size = max((abs(float(each.computed)) for each in dividend), default=1)
    least = 10.0 ** math.ceil(math.log10(max(size / float(info.max), float(info.smallest_normal))))
    is_tiny = abs(divisor.computed) * size < 1 and not case.is_inside_call
    return is_tiny and case.is_mended_by(divisor, least) and {"least": roughly(least)}


@_hint("scale or clip the values into range before the cast{guard}")
def _out_of_range(case: Case) -> object:
    if (
        case.finding.problem is not Problem.OUT_OF_RANGE
        or idioms.grows(case)
        or idioms.is_clamped(case.way[-1:])
    ):
        return False
    is_to_integer = case.finding.evidence is not None and not is_float(
        case.finding.evidence.origin.result.dtype
    )
    return {"guard": "; nanpass-guard-casts{mode=saturate} clips before every cast" if is_to_integer else ""}


@_hint("if values of this size are expected, compute from this step on in {wide}")
def _wider_after_overflow(case: Case) -> object:
    if case.origin is None or case.finding.problem is not Problem.OVERFLOW or idioms.grows(case):
        return False
    is_tiny = case.blame is not None and case.blame.symptom is Symptom.SMALL
    wide = idioms.type_that_holds(case.origin)
    return wide and not (is_tiny and wide == "f64") and {"wide": wide}


# A true value lies at a pole, or outside a domain


@_hint("a dead unit stays at 0, so add an epsilon to what is divided by; a leaky ReLU does not die")
def _dead_relu(case: Case) -> object:
    is_dead = case.is_of(CauseKind.EXACT) and is_relu(case.way[0]) and dead_unit(case.way[0]) is not None
    return is_dead and idioms.origin_computes(case, DIVIDE, RECIPROCAL) and not case.finding.backward


@_hint(
    "if the bound of this clamp was written as an epsilon, {type} has rounded it to 0; use at least {least}"
)
def _lost_bound(case: Case) -> object:
    for element in case.way if case.is_of(CauseKind.EXACT) else ():
        dtype, site = element.node.dtype, element.site
        if (
            element.node.role is Role.PICK
            and element.computed == 0
            and is_float(dtype)
            and rounds_away(dtype, is_zero=True)
        ):
            is_unknown = not (
                site.functions or site.stated(metadata.LITERALS) or site.stated(metadata.SITE) is not None
            )
            least = 1.05 * float(ml_dtypes.finfo(dtype).smallest_normal)
            if is_unknown and not is_relu(element) and case.is_mended_by(element, least):
                return {"type": mlir_name(dtype), "least": roughly(least, 2)}
    return False


@_hint("a root has an infinite slope at 0; add an epsilon inside the root{norm}")
def _root_slope(case: Case) -> object:
    if not idioms.is_slope_of_root(case) or case.origin is None:
        return False
    is_norm = case.culprit is None and not is_inside(case.origin.site, "std")
    return {"norm": ", as in sqrt(sum(x * x) + 1e-12)" if is_norm else ""}


@_hint("x log x is 0 at 0, but 0 × -inf is NaN; use xlogy")
def _x_log_x(case: Case) -> object:
    is_log_of_zero = case.finding.problem is Problem.POLE and idioms.origin_computes(case, LOG)
    return is_log_of_zero and not case.is_inside_call and idioms.is_times_own_operand(case.origin)


@_hint("`{name}` is given an epsilon of 0; pass a positive one")
def _zero_epsilon(case: Case) -> object:
    origin = case.origin
    if origin is None or case.finding.problem is not Problem.POLE or not (name := library_name(origin.site)):
        return False
    if not takes_epsilon(origin.site):
        return False
    own = (it for it in steps_behind(origin) if is_same_call(it.site, origin.site) and it.computed == 0)
    guards = (it for it in own if (it.computes(ADD) or it.node.role is Role.PICK) and not is_relu(it))
    guard = next((it for it in guards if any(each.is_literal for each in it.operands)), None)
    return guard and not case.finding.backward and case.is_mended_by(guard, 1e-4) and {"name": name}


@_hint("leave out the pairs of an element with itself: put another value on the diagonal before this step")
def _diagonal(case: Case) -> object:
    is_own = (
        case.is_of(CauseKind.EXACT)
        and is_own_difference(case.way[0])
        and case.finding.problem is Problem.POLE
    )
    return is_own and bool(values_of(case.way[0]).any())


@_hint("dropout sets elements to 0 at random, so apply it after this step")
def _dropout(case: Case) -> object:
    return case.is_of(CauseKind.EXACT) and case.way[0].computed == 0 and is_dropout(case.way[0].site)


@_hint("a draw can be any number of its distribution; {remedy}")
def _random_draw(case: Case) -> object:
    if not case.is_of(CauseKind.EXACT) or not is_draw(case.way[0].site) or case.culprit is None:
        return False
    if case.way[0].computed < 0 and case.culprit.element.computed < 0:
        return {"remedy": "for a positive value, take the exp or the softplus of it"}
    is_continuous = bool((values_of(case.way[0]) % 1).any())
    return (
        case.way[0].computed == 0 and is_continuous and {"remedy": "keep it above the smallest normal number"}
    )


@_hint("clip it to just {side} {edge}")
def _at_edge(case: Case) -> object:
    culprit = idioms.exact_culprit(case)
    if culprit is None or not culprit.side or culprit.element.computed == 0 or culprit.element.computed % 1:
        return False
    value = float(culprit.element.computed)
    # Rounding takes some cosines a little past 1.
    beyond = values_of(culprit.element) - value
    steps = {"below": -0.01} if (beyond < _PAST_EDGE).all() else {}
    if culprit.side > 0 and (beyond > -_PAST_EDGE).all():
        steps["above"] = 0.01
    side = next((it for it, step in steps.items() if case.is_mended_by(culprit.element, value + step)), None)
    return side and {"side": side, "edge": shown(culprit.element)}


@_hint("if it may rightly be 0, add an epsilon such as {epsilon} to {what}")
def _epsilon(case: Case) -> object:
    culprit = idioms.exact_culprit(case)
    if culprit is None or culprit.side <= 0 or culprit.element.computed != 0:
        return False
    if (values_of(culprit.element) < 0).any() or idioms.is_signed_sum(culprit.element):
        return False  # an epsilon would only move the pole
    least = float(ml_dtypes.finfo(culprit.element.node.dtype).smallest_normal)
    tried = (each for each in _EPSILONS[1:] if each >= least and case.is_mended_by(culprit.element, each))
    divides = idioms.origin_computes(case, DIVIDE, RECIPROCAL) and not case.is_inside_call
    epsilon = next(tried, None)
    return epsilon and {"epsilon": roughly(epsilon), "what": "the divisor" if divides else "the argument"}


@_hint("if it may rightly be 0, divide by where(d == 0, 1, d), and give those elements a value of their own")
def _signed_divisor(case: Case) -> object:
    culprit = idioms.exact_culprit(case)
    divides = idioms.origin_computes(case, DIVIDE, RECIPROCAL) and not case.is_inside_call
    return divides and culprit and culprit.element.computed == 0


@_hint("a negative base has no real fractional power; to keep its sign, use sign(x) * abs(x) ** p")
def _negative_base(case: Case) -> object:
    return (
        idioms.exact_culprit(case)
        and idioms.origin_computes(case, POWER)
        and not case.is_inside_call
        and case.finding.problem is Problem.DOMAIN
    )


@_hint("it is truly negative; if it is a scale or a variance, make it with softplus or exp")
def _negative(case: Case) -> object:
    culprit = idioms.exact_culprit(case)
    if culprit is None or not culprit.element.computed < 0 or case.finding.backward:
        return False
    is_any_size = case.is_mended_by(culprit.element, 0.37) and case.is_mended_by(culprit.element, 23)
    return is_any_size


# A value grows in a loop


@_hint(
    "the gradient explodes on its way back; scale the weights down, or go back over fewer iterations", Rounds
)
def _exploding_gradient(rounds: Rounds) -> object:
    return rounds.is_exponential and rounds.is_backward


@_hint(
    "the loop is unstable; check its step size or its weights, or normalise the state in each iteration",
    Rounds,
)
def _unstable_loop(rounds: Rounds) -> object:
    return rounds.is_exponential


@_hint("it grows as a running sum does; keep a mean instead, or sum in a type with more range", Rounds)
def _running_sum(rounds: Rounds) -> object:
    return True


# Tensors grow over the steps of a run


def _resume(trend: Trend) -> dict[str, str]:
    start, rise = trend.growths[0].since, trend.rise
    start = min(start, rise.end) if rise is not None and rise.is_sudden else start
    return {
        "resume": f", and go on from before step {start:,}" if start > AT_ONCE and not trend.is_leap else ""
    }


@_hint("look at {batch}, and clip the gradients so that no one batch can do this", Trend)
def _bad_batch(trend: Trend) -> object:
    if not trend.is_leap or (trend.rise and trend.rise.series.kind is Kind.RATE):
        return False
    return {
        "batch": f"the batch of step {trend.rise.end:,}" if trend.rise else "the batch that was used then"
    }


@_hint("look at the data from step {step:,} on, and normalise it or clip the gradients", Trend)
def _shifted_data(trend: Trend) -> object:
    return trend.rise and trend.rise.series.kind is Kind.INPUT and {"step": trend.rise.end}


@_hint("look at how each step updates {name}: nothing holds it down", Trend)
def _unbounded_state(trend: Trend) -> object:
    return not is_learnt(trend.growths) and {"name": series_words(trend.growths[0].series)}


@_hint("a learning rate of {rate} is too high here; lower it{resume}", Trend)
def _raised_rate(trend: Trend) -> object:
    return trend.rise and trend.rise.is_sudden and {"rate": significant(trend.rise.after), **_resume(trend)}


@_hint("the learning rate has risen too far; lower its peak, or warm up for longer{resume}", Trend)
def _rising_rate(trend: Trend) -> object:
    """Any of its values since may be the first that was too high."""
    return trend.rise and _resume(trend)


@_hint("the usual reason is a learning rate or step size that is too high; try a lower one{resume}", Trend)
def _unstable_run(trend: Trend) -> object:
    return _resume(trend)
