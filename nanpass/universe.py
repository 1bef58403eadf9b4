"""What nanpass adds to `xdsl-opt`. xDSL imports this at every start, so it loads nothing until asked."""

from xdsl.ir import Dialect
from xdsl.universe import Universe

from nanpass.transforms import PASSES


def _dialect() -> Dialect:
    from nanpass.dialects import NANPASS

    return NANPASS


UNIVERSE = Universe(all_dialects={"nanpass": _dialect}, all_passes=PASSES)
