"""The forms of control flow, each of which hands values on in its own way."""

from enum import Enum, auto

from xdsl.ir import Operation

from nanpass.ir.ops import op_name


class Form(Enum):
    BRANCHES = auto()
    """One region runs once, on the last operands if it has arguments, and gives the results."""
    SCOPE = auto()
    """As BRANCHES, but the one region also means something of its own, such as a stack frame or a device."""
    COUNTED_LOOP = auto()
    """The last operands are carried through the region's last arguments. The others are the bounds."""
    WHILE = auto()
    """`scf.while`: the first region gives a condition, and the values for the second or for the results."""
    TESTED_LOOP = auto()
    """Both regions take the carried values, and the first gives only a condition."""


_FORMS = {
    **dict.fromkeys(("scf.if", "scf.index_switch", "scf.execute_region", "affine.if"), Form.BRANCHES),
    **dict.fromkeys(("stablehlo.case", "stablehlo.if", "tosa.cond_if"), Form.BRANCHES),
    **dict.fromkeys(("memref.alloca_scope", "sdy.manual_computation", "sdy.named_computation"), Form.SCOPE),
    **dict.fromkeys(("scf.for", "affine.for"), Form.COUNTED_LOOP),
    "scf.while": Form.WHILE,
    **dict.fromkeys(("stablehlo.while", "tosa.while_loop"), Form.TESTED_LOOP),
}


def form_of(op: Operation) -> Form | None:
    return _FORMS.get(op_name(op))
