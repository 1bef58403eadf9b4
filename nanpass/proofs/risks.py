"""A hazard as plain data, and in words."""

from dataclasses import dataclass

from nanpass.origins.findings import Where
from nanpass.proofs.formats import Model, format_of
from nanpass.proofs.hazards import Hazard, Kind, Operand
from nanpass.proofs.ranges import INF, MINUS_INF, NAN, PLUS_INF, UNDEFINED
from nanpass.proofs.search import aims_at
from nanpass.report.numbers import roughly
from nanpass.report.sources import place_of
from nanpass.scalars.elements import is_float, mlir_name
from nanpass.semantics.roles import Role

_VALUES = ((NAN, "nan"), (PLUS_INF, "+inf"), (MINUS_INF, "-inf"))
_SUBJECTS = {Role.CONTRACT: "a sum of products", Role.BITCAST: "a bitcast"}


@dataclass(frozen=True)
class OperandRange:
    type: str
    low: float | None
    high: float | None
    """Of its finite values. None if it has none."""
    others: tuple[str, ...]
    """Which of `nan`, `+inf` and `-inf` it may be."""

    def __str__(self) -> str:
        parts = list(map(_spelled, self.others))
        if self.low is not None and self.high is not None:
            low, high = _number(self.low), _number(self.high)
            parts.insert(0, low if self.low == self.high else f"[{low}, {high}]")
        return parts[0] if len(parts) == 1 else f"({' or '.join(parts) or 'nothing'})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Risk(Where):
    """An op at which the proof did not go through."""

    PUBLIC = "op message values type operands locations scope within backward"

    message: str
    values: tuple[str, ...]
    """What it may give, in a finding's words. Empty where the analysis does not understand the op."""
    type: str | None
    operands: tuple[OperandRange, ...]

    def __repr__(self) -> str:
        return f"<Risk: {self.message}{''.join(f' at {place}' for place in [place_of(self)] if place)}>"


def _number(value: float) -> str:
    """With enough digits to tell 1 from its neighbours."""
    return roughly(value, 9 if 0 < abs(abs(value) - 1) < 1e-3 else 4)


def _spelled(value: str) -> str:
    return "NaN" if value == "nan" else value


def risk_of(hazard: Hazard) -> Risk:
    operands = tuple(map(_range_of, hazard.operands))
    values = tuple(name for flag, name in _VALUES if hazard.flags & flag)
    if hazard.flags & UNDEFINED:
        is_cast = hazard.primitive is not None and hazard.primitive.holds is not None
        values = ("out-of-range" if is_cast else "undefined",)
    return Risk.at(
        hazard.site,
        message=_message(hazard, operands, values),
        values=() if hazard.kind in (Kind.NO_RULE, Kind.STOPS) else values,
        type=None if hazard.dtype is None else mlir_name(hazard.dtype),
        operands=operands,
    )


def _range_of(operand: Operand) -> OperandRange:
    own, format_ = operand.range, format_of(operand.dtype, Model())
    assert format_ is not None
    low, high = max(float(own.low), format_.lowest), min(float(own.high), format_.largest)
    others = tuple(name for flag, name in _VALUES if own.flags & flag)
    name = mlir_name(operand.dtype)
    return (
        OperandRange(name, low + 0, high + 0, others)
        if low <= high
        else OperandRange(name, None, None, others)
    )


def _message(hazard: Hazard, operands: tuple[OperandRange, ...], values: tuple[str, ...]) -> str:
    primitive, name = hazard.primitive, hazard.site.name
    if hazard.kind is Kind.STOPS:
        return f"{name} {hazard.reason}"
    if primitive is None:
        return f"{name} is given a NaN, which may reach a result"
    if hazard.kind is Kind.NO_RULE:
        if not primitive.is_repeatable:
            return f"what {name} gives may change from run to run, and nanpass knows no bounds for it"
        return f"nanpass has no rule for {name}" + " on these operands" * (primitive.function is not None)
    if primitive.role is Role.EMPTY:
        return f"an element of this {name} may be used before it is written"
    assert hazard.dtype is not None
    type_, subject = mlir_name(hazard.dtype), _SUBJECTS.get(primitive.role, name)
    if primitive.role is Role.CAST and operands:
        subject = f"the cast of {operands[0]} to {type_}"
    elif primitive.function is not None and primitive.role.is_elementwise:
        subject = primitive.function.written(list(map(str, operands)))
    elif primitive.function is not None:
        subject = {"add": "a sum", "multiply": "a product"}.get(primitive.function.name, name)
    if values == ("out-of-range",):
        return f"{subject} may not fit"
    if values == ("undefined",):
        return f"{subject} may meet a NaN or an inf, and then gives an undefined value"
    what = " or ".join(map(_spelled, values))
    if hazard.kind is Kind.FROM_MASK:
        return f"{subject} may make {what} of an inf that the program was given"
    is_total = primitive.function is None or all(aim.operand is None for aim in aims_at(hazard))
    if is_total and is_float(hazard.dtype) and hazard.flags & INF and primitive.role is not Role.BITCAST:
        return f"{subject} may overflow" + f" {type_}" * (primitive.role is not Role.CAST)
    return f"{subject} may be {what} in {type_}"
