"""From the bounds that a user gives to those of each array."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nanpass.errors import InputError
from nanpass.proofs.formats import Model, format_of
from nanpass.proofs.ranges import Range, between
from nanpass.report.numbers import roughly
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import as_double, round_to
from nanpass.scalars.elements import BOOL, Array, DType, extremes, is_float, mlir_name
from nanpass.suggestions import did_you_mean

Bounds = Mapping[str | int, Any]
_MOST_LISTED = 12


class UnknownName(InputError):
    pass


class Variable(NamedTuple):
    """An array that could be given bounds."""

    names: Sequence[str]
    """The first is the one that reports use."""
    position: int | None
    """Of the argument that it is, or is in."""
    shape: tuple[int, ...]
    dtype: DType


class Bound(NamedTuple):
    name: str
    shape: tuple[int, ...]
    low: Array
    high: Array
    """Both broadcast to the shape, have the array's type, and lie within the bounds as they were given."""
    range: Range
    """It also has a value that a bound rounds to."""

    def clip(self, values: Any) -> Array:
        """The nearest array within the bounds. A NaN gives the lower one."""
        values, dtype = np.broadcast_to(values, self.shape), self.low.dtype
        if values.dtype == dtype and dtype.kind in "biu":
            return np.array(np.clip(values, self.low, self.high), order="C")
        low, high = as_double(self.low), as_double(self.high)
        wide = np.asarray(np.fmin(np.fmax(as_double(values), low), high), order="C")
        if is_float(dtype):
            return round_to(wide, dtype)
        return np.where(wide >= high, self.high, np.where(wide <= low, self.low, np.rint(wide).astype(dtype)))


def resolve(bounds: Bounds, variables: Sequence[Variable], hint: str = "") -> dict[int, Bound]:
    """By each one's place among the variables. Of two keys that name an array, the more exact counts.

    `hint` ends the message about a key that names nothing.
    """
    check_form(bounds)
    chosen: dict[int, tuple[tuple[bool, int], str | int]] = {}
    for key in bounds:
        matches = {at: rank for at, it in enumerate(variables) if (rank := _rank(key, it)) is not None}
        if not matches:
            raise UnknownName(f"{_unknown(key, variables)}{hint}")
        for at, rank in matches.items():
            if at in chosen and chosen[at][0] == rank and rank[0]:
                raise InputError(
                    f"both {chosen[at][1]!r} and {key!r} give bounds for `{variables[at].names[0]}`"
                )
            if at not in chosen or rank >= chosen[at][0]:
                chosen[at] = rank, key
    with np.errstate(all="ignore"):
        return {
            at: _fitted(variables[at], *_pair(key, bounds[key])) for at, (_, key) in sorted(chosen.items())
        }


def check_form(bounds: object) -> None:
    if not isinstance(bounds, Mapping) or not bounds:
        raise InputError('bounds must say which inputs vary, and how far, as in bounds={"x": (0, 1)}')
    for key, pair in bounds.items():
        if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
            raise InputError(f"a key of bounds is a name, a pattern or a position, not {key!r}")
        _pair(key, pair)


def names(key: str | int, name: str) -> bool:
    """A name also stands for all that is in it, and `*` for any text."""
    pattern = ".*".join(map(re.escape, str(key).replace('"', "'").split("*")))
    return re.fullmatch(rf"{pattern}(?:[.\[].*)?", name, re.DOTALL) is not None


def _rank(key: str | int, variable: Variable) -> tuple[bool, int] | None:
    """None if the key does not name it. A whole name comes first, and then the longer key."""
    if not isinstance(key, str):
        return (len(variable.names[0].partition("[")[1]) == 0, 0) if key == variable.position else None
    if key.replace('"', "'") in variable.names:
        return True, 0
    return (False, len(key.replace("*", ""))) if any(names(key, it) for it in variable.names) else None


def _unknown(key: str | int, variables: Sequence[Variable]) -> str:
    known = list(dict.fromkeys(it.names[0] for it in variables))
    rest = f" and {len(known) - _MOST_LISTED:,} more" if len(known) > _MOST_LISTED else ""
    listed = ", ".join(f"`{name}`" for name in known[:_MOST_LISTED])
    there_are = f" The arrays are {listed}{rest}" if known else " There is no array"
    if not isinstance(key, str):
        return f"bounds: no array is at position {key}, counted from 0.{there_are}"
    nearest = did_you_mean(key, (name for it in variables for name in it.names), quote="`")
    return f"bounds: `{key}` names no array{nearest or '.'}{there_are}"


def _pair(key: object, pair: Any) -> tuple[Array, Array]:
    try:
        low, high = list[Any]() if isinstance(pair, str | Mapping | set) else pair
        ends = np.asarray(low), np.asarray(high)
        if all(end.dtype.kind in "biufV" and end.dtype.names is None for end in ends):
            return ends
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InputError(f"the bounds of {key!r} must be two real numbers or arrays, the least and the greatest")


def _fitted(variable: Variable, given_low: Array, given_high: Array) -> Bound:
    name, dtype, shape = variable.names[0], variable.dtype, variable.shape
    what = f"the bounds of `{name}`"
    if (format_ := format_of(dtype, Model())) is None:
        raise InputError(f"`{name}` is {mlir_name(dtype)}, which cannot be given bounds")
    for end in (given_low, given_high):
        try:
            np.broadcast_to(end, shape)
        except ValueError:
            raise InputError(
                f"{what} have the shape {list(end.shape)}, which does not fit {list(shape)}"
            ) from None
    low, high = (as_double(compact(np.broadcast_to(end, shape))) for end in (given_low, given_high))

    def refuse(is_wrong: Array, problem: str) -> None:
        if is_wrong.any():
            at = np.unravel_index(np.argmax(is_wrong), is_wrong.shape)
            first, last = (roughly(np.broadcast_to(end, is_wrong.shape)[at], 6) for end in (low, high))
            place = f" at {list(map(int, at))}" * (is_wrong.size > 1)
            raise InputError(f"{what}{place} are {first} to {last}, {problem}")

    if (np.isnan(low) | np.isnan(high)).any():
        raise InputError(f"{what} hold a NaN")
    refuse(np.asarray(low > high), "which is the wrong way round: the least comes first")
    # An infinite bound asks for every finite value on its side.
    ends = np.where(low == -np.inf, format_.lowest, low), np.where(high == np.inf, format_.largest, high)
    nearest = [as_double(round_to(end, dtype)) if is_float(dtype) else end for end in ends]
    span = f"{mlir_name(dtype)} holds {roughly(format_.lowest, 6)} to {roughly(format_.largest, 6)}"
    fits = (nearest[0] >= format_.lowest) & (nearest[1] <= format_.largest)
    refuse(np.asarray(~fits), f"but {span}; -inf and inf stand for those two")
    if not is_float(dtype):
        refuse(
            np.asarray((ends[0] % 1 != 0) | (ends[1] % 1 != 0)),
            f"but it holds {mlir_name(dtype)}, not fractions",
        )
        whole = [_as_integers(*each, dtype) for each in zip((given_low, given_high), ends)]
        return Bound(name, shape, whole[0], whole[1], between(*ends))
    inward = [_inward(near, end, dtype, sign) for near, end, sign in zip(nearest, ends, (1, -1))]
    is_empty = inward[0] > inward[1]
    first, last = (round_to(np.where(is_empty, near, end), dtype) for near, end in zip(nearest, inward))
    return Bound(name, shape, first, last, between(*nearest))


def _as_integers(given: Array, wide: Array, dtype: DType) -> Array:
    if given.dtype.kind in "biu" or dtype == BOOL:
        return (wide if dtype == BOOL else given).astype(dtype)
    greatest = np.asarray(extremes(dtype)[1], dtype)  # as an f64, it may be one more
    return np.where(wide >= float(greatest), greatest, wide.astype(dtype))


def _inward(nearest: Array, given: Array, dtype: DType, sign: int) -> Array:
    toward = round_to(np.asarray(np.where(nearest * sign < 0, 0, sign * np.inf)), dtype)
    toward = np.where(np.isnan(toward), round_to(np.asarray(sign * extremes(dtype)[1]), dtype), toward)
    following = as_double(np.asarray(np.nextafter(round_to(np.asarray(nearest), dtype), toward)))
    return np.where((nearest - given) * sign < 0, following, nearest)
