"""The parameters of `!quant.uniform` types, whose elements are integers that stand for floats."""

import re
from dataclasses import dataclass
from functools import lru_cache

from xdsl.ir import Attribute

from nanpass.errors import UnsupportedError
from nanpass.scalars.elements import FLOATS, SIGNED, UNSIGNED, DType, extremes

_UNIFORM = re.compile(
    r"!quant\.uniform<(?P<sign>i|si|u|ui)(?P<bits>\d+)(<(?P<least>-?\d+):(?P<most>-?\d+)>)?"
    r":(?P<expressed>\w+)(:(?P<axis>\d+))?,\{?(?P<pairs>[^{}]+)\}?>"
)


@dataclass(frozen=True)
class Quantisation:
    """A stored integer `q` stands for `(q - zero_point) * scale`."""

    storage: DType
    least: int
    most: int
    expressed: DType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    """The axis along which the scales and zero points lie. None if one of each serves the whole tensor."""


def quantisation_of(element: Attribute) -> Quantisation:
    return _parsed(str(element))


@lru_cache(1024)
def _parsed(text: str) -> Quantisation:
    found = _UNIFORM.fullmatch("".join(text.split()))
    storage = found and (UNSIGNED if found["sign"].startswith("u") else SIGNED).get(int(found["bits"]))
    if found is None or storage is None or found["expressed"] not in FLOATS:
        raise UnsupportedError(
            f"the type {text if len(text) < 80 else text[:77] + '...'} is not supported: only "
            "`!quant.uniform`, per tensor or per axis, with integers of 2, 4, 8, 16 or 32 bits"
        )
    pairs = [pair.partition(":") for pair in found["pairs"].split(",")]
    least, most = extremes(storage) if found["least"] is None else (found["least"], found["most"])
    return Quantisation(
        storage,
        int(least),
        int(most),
        FLOATS[found["expressed"]],
        tuple(float(scale) for scale, _, _ in pairs),
        tuple(int(zero_point or 0) for _, _, zero_point in pairs),
        None if found["axis"] is None else int(found["axis"]),
    )
