"""The user's view of an op: which call of a library it is a step of, and what that call was given."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from xdsl.ir import Operation

from nanpass.causes.elements import Element
from nanpass.interpreter.program import Program
from nanpass.interpreter.rows import role_of
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import Place, source_places
from nanpass.ir.ops import op_name, walk
from nanpass.origins.name_stacks import function_called
from nanpass.origins.sites import Site, call_place
from nanpass.origins.slopes import differentiated_function
from nanpass.semantics.roles import Role

_MOST_STEPS = 64
# Frames and functions that only pass a call on, or that stand for one op.
_UNNAMED = re.compile(
    r"<|\b(wrapp|Tensor\.|Module\.|Sequential\.|_where$|_power$|handle_torch_function|_?fn$)"
)
_METHOD = re.compile(r"\.(forward|__call__|__init__)$")
_RELUS = ("relu", "relu_", "threshold_backward")
_JAX_SAMPLER = re.compile(
    r"_(uniform|(truncated_|log|multivariate_)?normal|laplace|logistic|gumbel|cauchy|t|exponential|gamma|beta"
    r"|dirichlet|randint|bernoulli|poisson|pareto|chisquare|rayleigh|wald|triangular)"
)
_DRAW = re.compile(
    r"stablehlo\.rng|aten\.(randn?(int)?(_like)?|(normal|uniform|exponential|cauchy|log_normal|geometric"
    r"|bernoulli|random|poisson)_?|_standard_gamma|_sample_dirichlet)"
)

_forward: WeakKeyDictionary[Program, dict[Place, list[Operation]]] = WeakKeyDictionary()


def is_same_call(first: Site, second: Site) -> bool:
    """An expression is known by its columns. A compiled graph has none, but a line's derivative is one."""
    if first.argument is not None or second.argument is not None:
        return False
    if _fused(first) is not None and _fused(first) is _fused(second):
        return True
    place = first.call
    if place is None or place != second.call or first.scope != second.scope:
        return False
    return place.end_column is not None or all(_is_recorded(it) and it.is_backward for it in (first, second))


def _is_recorded(site: Site) -> bool:
    """From a run of PyTorch."""
    return site.stated(metadata.SITE) is not None


def _fused(site: Site) -> Operation | None:
    """The operator in whose expansion the op stands."""
    calls = () if site.kernel else site.calls
    return next((call for call in calls if role_of(call) is not Role.CONTROL), None)


def library_name(site: Site) -> str | None:
    """The function that the user called, if the op is one of its steps and its name is known."""
    named = (name for name in site.functions if not _UNNAMED.search(name))
    if (name := next(named, None)) is not None:
        return _METHOD.sub("", name).lstrip("_")
    return None if (fused := _fused(site)) is None else _bare(op_name(fused))


def call_words(site: Site) -> str:
    name = library_name(site)
    return f"`{name}`" if name else nameless(site)


def nameless(site: Site) -> str:
    return "this line" if site.call is not None and site.call.end_column is None else "this call"


def _bare(operator: str) -> str:
    return operator.rpartition(".")[2].strip("_")


def is_inside(site: Site, *names: str) -> bool:
    """Whether one of these functions or operators is running. A leading underscore does not count."""
    running = (*site.functions, site.name, site.within or "", *map(op_name, site.calls))
    return not site.kernel and any(_bare(name) in names for name in running)


def forward_names(element: Element) -> list[str]:
    """For an op of a backward pass: the operators or functions that its expression ran at first."""
    program, site = element.machine.program, element.site
    if program not in _forward:
        found = _forward[program] = defaultdict(list)
        for op in (op for function in program.functions for op in walk(function)):
            is_named = op.operands and (metadata.SITE in op.attributes or function_called(op))
            place = call_place(source_places(op.location)) if is_named else None
            if place is not None and metadata.BACKWARD not in op.attributes:
                found[place].append(op)
    is_known = site.call is not None and (site.call.end_column is not None or _is_recorded(site))
    ops = _forward[program].get(site.call, []) if site.call and is_known else []
    ops = [op for op in ops if decoded(op, metadata.SCOPE, site.scope) == site.scope]
    computing = (op for op in ops if role_of(op) not in (Role.MOVE, Role.CAST))
    return list(dict.fromkeys(_bare(function_called(op) or op_name(op)) for op in computing))


def is_own_rule(element: Element) -> bool:
    """Whether an op of a backward pass is one that the user wrote."""
    site = element.site
    return site.stated(metadata.RULE) is not None or (
        _is_recorded(site) and not (site.functions or forward_names(element))
    )


def differentiated(element: Element) -> str | None:
    """The function of whose derivative the op is a step."""
    site = element.site
    names = forward_names(element)
    if _is_recorded(site) and len(names) == 1 and not site.functions:
        return names[0]
    named = library_name(site) if site.functions else None
    return named or differentiated_function([site.op, *reversed(site.calls)])


def is_relu(element: Element) -> bool:
    """Whether the op is a ReLU, or the select of its derivative."""
    site = element.site
    is_slope = site.is_backward and element.node.role is Role.SELECT
    return is_inside(site, *_RELUS) or (is_slope and forward_names(element) == ["relu"])


def is_draw(site: Site) -> bool:
    return site.argument is None and bool(
        _DRAW.fullmatch(site.name) or any(map(_JAX_SAMPLER.fullmatch, site.functions))
    )


def is_dropout(site: Site) -> bool:
    return any("dropout" in name.lower() for name in (site.name, site.within or "", *site.functions[-2:]))


def steps_behind(element: Element) -> Iterator[Element]:
    """The values that it comes of element by element, nearest first, up to those outside its call."""
    return islice(_behind(element), _MOST_STEPS)


def _behind(element: Element) -> Iterator[Element]:
    queue, seen = [element], set()
    for current in queue:
        operands = current.elementwise_operands()
        if current.node.role is Role.SELECT and operands:
            operands = [operands[1 if operands[0].computed else 2]]
        for source in (each.source for each in operands if not each.is_literal):
            if (source.node, source.at) not in seen:
                seen.add((source.node, source.at))
                yield source
                if is_same_call(source.site, element.site):
                    queue.append(source)


def is_step_of_call(element: Element) -> bool:
    """Whether the user has not written this op, but a call that it is one step of."""
    site = element.site
    if site.is_backward:
        return not is_own_rule(element)
    operands = (each.source for each in element.elementwise_operands() if not each.is_literal)
    steps = (each for each in operands if each.node.role is not Role.CAST and each.site.name != site.name)
    return library_name(site) is not None or any(is_same_call(each.site, site) for each in steps)
