"""Says what a fault inside a library function means, since "1 / 0" there tells the user nothing.

Each rule knows one fault. It gives the case back with other words, and perhaps another cause, or else None.
"""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nanpass.causes import masks, matrices
from nanpass.causes.calls import (
    call_words,
    differentiated,
    is_inside,
    is_own_rule,
    is_same_call,
    library_name,
    nameless,
    steps_behind,
)
from nanpass.causes.cases import Case
from nanpass.causes.decisions import CauseKind, Symptom
from nanpass.causes.elements import Element
from nanpass.causes.terms import terms_of
from nanpass.causes.trials import values_of
from nanpass.causes.wording import shown
from nanpass.ir import metadata
from nanpass.origins.kinds import Fault
from nanpass.origins.sites import Site
from nanpass.scalars.elements import BOOL, is_float
from nanpass.semantics.arithmetic import DIVIDE
from nanpass.semantics.problems import Problem
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import LOG, SQRT

_UNDEFINED = (Problem.POLE, Problem.DOMAIN)
_VARIANCES = ("var", "std", "var_mean", "std_mean", "nanvar", "nanstd")
_BY_LENGTH = ("normalize", "cosine_similarity", "cosine_distance", "rms_norm", "weight_norm_interface")
_BY_SPREAD = ("layer_norm", "batch_norm", "group_norm", "instance_norm", "standardize", "corrcoef")
# Flax computes these in a `_normalize` of its own.
_LAYERS_BY_SPREAD = ("LayerNorm", "BatchNorm", "GroupNorm", "InstanceNorm")
_UPDATES = re.compile(r"\.(step|update_fn)$")
_LOCATION_SCALE = re.compile(r"(Normal|Laplace|Cauchy|StudentT|Gumbel)\.(log_prob|entropy)|_kl_normal_normal")
_RULES = {
    "custom_vjp": "the backward rule of your own `custom_vjp`",
    "custom_jvp": "your own `custom_jvp` rule",
}


def diagnosed(case: Case) -> Case:
    if case.origin is None:
        return _nan_constant(case) or case
    origin = case.origin
    if origin.site.is_backward and (rule := _RULES.get(origin.site.stated(metadata.RULE))) is not None:
        return case.diagnosed(f"{case.finding.message}, in {rule}", case.finding.problem)
    return next(filter(None, (rule(case, origin) for rule in _DIAGNOSES)), case)


def takes_epsilon(site: Site) -> bool:
    """Whether the op is a step of a normalisation or of an optimizer's update."""
    return is_inside(site, *_BY_LENGTH, *_BY_SPREAD) or any(map(_UPDATES.search, site.functions))


def _nan_constant(case: Case) -> Case | None:
    origin = case.finding.evidence and case.finding.evidence.origin
    if (
        origin is None
        or origin.role is not Role.CONSTANT
        or origin.fault is not Fault.NAN
        or case.finding.problem
    ):
        return None
    # Optax multiplies each update by the learning rate in these.
    if any(name.startswith(("scale.", "scale_by_schedule.")) for name in origin.site.functions):
        return case.diagnosed("the learning rate, or another factor of the update, is NaN", Problem.SETTING)
    name = library_name(replace(origin.site, reader=None))
    return case.diagnosed(f"{case.finding.message}, inside `{name}`", None) if name else None


def _negative_target(case: Case, origin: Element) -> Case | None:
    is_divergence = is_inside(origin.site, "kl_div", "kl_divergence") and not origin.site.is_backward
    if not is_divergence or not origin.computes(LOG) or not (target := origin.operands[0]).computed < 0:
        return None
    if any("distributions" in place.file for place in origin.site.source_places()[:1]):
        return None
    values = values_of(target)
    sums = (np.exp(values).sum(axis) for axis in (None, *range(values.ndim)))
    if values.max() <= 0 and any(np.allclose(each, 1, atol=0.05) for each in sums):
        message = f"the target of this KL divergence holds log probabilities, such as {shown(target)}"
        return case.diagnosed(message, Problem.LOG_TARGET)
    message = f"the target of this KL divergence holds {shown(target)}, which is no probability"
    return case.diagnosed(message, Problem.NEGATIVE_TARGET)


def _no_count(case: Case, origin: Element) -> Case | None:
    """A mean or a variance divides by a count of 0."""
    site = origin.site
    divides = origin.computes(DIVIDE) and case.finding.problem is Problem.POLE and not site.is_backward
    if divides and is_inside(site, "nll_loss_forward", "nll_loss2d_forward"):
        found = case.diagnosed("no target counts, so the mean loss is NaN", Problem.TARGETS_IGNORED)
    elif (divides or origin.node.role is Role.SELECT) and is_inside(site, *_VARIANCES):
        found = case.diagnosed("there are too few elements for this variance", Problem.TOO_FEW_ELEMENTS)
    elif divides and case.is_inside_call and _is_count(origin.operands[1], origin):
        found = case.diagnosed("no element is selected, so their mean is NaN", Problem.NO_ELEMENTS)
    else:
        return None
    # One number that failed a test does not tell why all did.
    is_one_test = case.blame and case.blame.symptom is Symptom.COMPARED and is_float(case.way[0].node.dtype)
    return replace(found, path=None) if is_one_test or _is_blamed_inside(case, origin) else found


def _is_count(element: Element, origin: Element) -> bool:
    terms = terms_of(total) if (total := element.uncast).node.role is Role.REDUCE else None
    return bool(
        terms and is_same_call(total.site, origin.site) and terms.factors(0)[0].uncast.node.dtype == BOOL
    )


def _is_blamed_inside(case: Case, origin: Element) -> bool:
    if case.blame is None:
        return False
    element = case.blame.element
    return element.node.role is Role.CONSTANT or is_same_call(element.site, origin.site)


def _is_lost_inside(case: Case, origin: Element) -> bool:
    """Then the function can take its argument, and only this way of computing it cannot."""
    return not case.is_of(CauseKind.EXACT) and _is_blamed_inside(case, origin)


def _nothing_to_normalise(case: Case, origin: Element) -> Case | None:
    site = origin.site
    if (
        case.finding.problem is not Problem.POLE
        or site.is_backward
        or not any(it.computed == 0 for it in case.way)
    ):
        return None
    if is_inside(site, *_BY_SPREAD) or library_name(site) in _LAYERS_BY_SPREAD:
        return case.diagnosed(f"{call_words(site)} divides by a standard deviation of 0", Problem.POLE)
    if is_inside(site, *_BY_LENGTH):
        return case.diagnosed(f"{call_words(site)} divides a vector by a length of 0", Problem.POLE)
    return None


def _no_slope(case: Case, origin: Element) -> Case | None:
    if not origin.site.is_backward or case.finding.problem not in _UNDEFINED or is_own_rule(origin):
        return None
    if _is_lost_inside(case, origin):
        return None
    name = differentiated(origin)
    subject = f"`{name}`" if name and " " not in name else name or nameless(origin.site)
    if case.culprit is not None:
        message = f"{subject} has no finite derivative at {shown(case.culprit.element)}"
        return _from_culprit(case, origin, message, Problem.NO_SLOPE)
    roots = (each for each in steps_behind(origin) if each.computes(SQRT) and each.computed == 0)
    if any(each.site.call == origin.site.call for each in roots):
        return case.diagnosed(
            f"{subject} takes a root of 0, which has no finite derivative", Problem.NO_SLOPE
        )
    return None


def _bad_argument(case: Case, origin: Element) -> Case | None:
    """Any other function that fails on one element which it was given."""
    if case.finding.problem not in _UNDEFINED or not case.is_inside_call or origin.site.is_backward:
        return None
    name, subject, message = library_name(origin.site), call_words(origin.site), case.finding.message
    is_update = any(map(_UPDATES.search, origin.site.functions))  # the user gives it no argument
    if is_update or case.culprit is None or _is_lost_inside(case, origin):
        return case.diagnosed(f"{message}, inside {subject}", case.finding.problem) if name else None
    value = shown(case.culprit.element)
    if case.culprit.element.computed <= 0 and _LOCATION_SCALE.fullmatch(
        next(iter(origin.site.functions[-1:]), "")
    ):
        return _from_culprit(
            case, origin, f"the scale in {subject} is {value}, and must be positive", Problem.BAD_SCALE
        )
    return _from_culprit(
        case, origin, f"{subject} cannot take {value}: inside it, {message}", case.finding.problem
    )


def _undefined_inside(case: Case, origin: Element) -> Case | None:
    """As `inf - inf`, which the user has not written."""
    if case.finding.problem not in (None, Problem.INF_TIMES_ZERO) or not origin.node.function:
        return None
    if not origin.operands or origin.site.is_backward or not (name := library_name(origin.site)):
        return None
    return case.diagnosed(f"{case.finding.message}, inside `{name}`", case.finding.problem)


def _from_culprit(case: Case, origin: Element, message: str, problem: Problem | None) -> Case:
    """A cause among the call's own steps gives way to whatever made its argument."""
    assert case.culprit is not None
    (element, side), found = case.culprit, case.diagnosed(message, problem)
    if case.blame is not None and (
        case.blame.kind is not CauseKind.EXACT or not _is_blamed_inside(case, origin)
    ):
        return found
    if side:
        symptom = Symptom.EDGE if element.computed else Symptom.ZERO
    else:
        symptom = Symptom.NEGATIVE if element.computed < 0 else Symptom.OUTSIDE
    return replace(found, path=case.walked_from(element, symptom))


_DIAGNOSES: tuple[Callable[[Case, Element], Case | None], ...] = (
    matrices.equal_values,
    matrices.not_definite,
    matrices.bad_determinant,
    masks.masked_row,
    _negative_target,
    _no_count,
    _nothing_to_normalise,
    _no_slope,
    _bad_argument,
    _undefined_inside,
)
