"""Refuses a module whose constants xDSL's own parser has changed.

It takes the bits in `dense<0xFF800000> : tensor<f32>` for an integer, so -inf becomes 4286578688.0.
"""

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import PassFailedException

from nanpass.errors import UnsupportedError
from nanpass.ir.constants import to_array
from nanpass.ir.locations import describe, loaded_by_nanpass

_BITS = {
    builtin.f32: {0x7F800000: "inf", 0xFF800000: "-inf", 0x7FC00000: "NaN", 0xFFC00000: "NaN"},
    builtin.f64: {0x7FF0 << 48: "inf", 0xFFF0 << 48: "-inf", 0x7FF8 << 48: "NaN", 0xFFF8 << 48: "NaN"},
}


class MisreadError(UnsupportedError, PassFailedException):
    """Also one of xDSL's diagnostics, which `xdsl-opt --verify-diagnostics` prints."""


def refuse_misread_constants(module: Operation) -> None:
    if loaded_by_nanpass(module):
        return
    for op in module.walk():
        for attr in (*op.properties.values(), *op.attributes.values()):
            if found := _misread(attr):
                raise MisreadError(
                    f"{describe(op)} holds {found}. Run the pass with `nanpass-opt`, or read the file with "
                    "`nanpass.load`, which keep every constant as it is written"
                )


def _misread(attr: Attribute) -> str | None:
    # The exact class: a subclass was made by nanpass.
    if type(attr) is not builtin.DenseIntOrFPElementsAttr or attr.get_element_type() not in _BITS:
        return None
    values = to_array(attr)
    for bits, meaning in _BITS[attr.get_element_type()].items():
        if np.any(values == values.dtype.type(bits)):
            return f"{float(bits):.6g}, which is what xDSL's parser makes of a dense {meaning} (0x{bits:X})"
    return None
