"""What the analyses must know of an op beside its role. Each op's row states its own; most state none."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from xdsl.ir import Operation


class Control(Enum):
    """The forms of control flow, each of which hands values on in its own way."""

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


def always(op: Operation) -> bool:
    return True


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """An integer is an operand's position."""

    # Control
    control: Control | None = None
    branches: bool = False
    """A terminator whose last operands are the arguments of each successor in turn."""
    callee: str | None = None
    """Of a call: the attribute that names the function."""
    may_call_indirectly: bool = False
    shares_outputs: bool = False
    """Its last operands are also the last arguments of its region, and its results."""
    writes_outputs: bool = False
    """A terminator in whose region each op writes to such an output."""
    has_scalar_body: bool = False
    """Its regions combine elements, although its role is CONTROL."""
    is_kernel: bool = False
    """Its regions run on an accelerator."""

    # Memory, and tensors that stand for it
    overwrites: int | None = None
    """It writes all of this operand, and reads none of it."""
    updates: int | None = None
    """It reads this operand and writes it."""
    writes_part: int | None = None
    """It writes a part of this operand, and reads none of it."""
    stores: bool = False
    """That part is its first operand, at the position that the later ones give."""
    loads: bool = False
    """It reads the part that a store with the same operands writes."""
    is_view: bool = False
    """Its tensor result stands for elements of its first operand, which it does not read."""
    has_no_access: bool = False
    """It takes a memref, and touches no element."""
    makes_no_alias: bool = False
    """It gives a memref that it takes no other name."""
    takes_vector_elements: bool = False
    """It can run on a memref of vectors."""
    allocates_on_device: bool = False
    has_any_maps: bool = False
    """A loop nest whose maps may pass over a part of an output."""
    permutes: bool = False
    """A loop nest without maps, which takes each element to another index."""

    # Lanes
    moves_lanes: bool = False
    """Each lane of the result is a lane of the first operand, whatever the element type."""
    slices: bool = False
    """Such a move that may leave lanes out."""
    pads: Callable[[Operation], bool] | None = None
    """Of an op that can put padding around its operand's elements: whether this one does."""
    transfers: bool = False
    """It reads or writes a vector, but for the lanes that a mask or the end of the array rules out."""
    masked_load: bool = False
    masked_store: int | None = None
    """The vector that is stored. The mask is the one other operand that holds i1."""
    masks_its_op: bool = False
    """It applies its first operand as a mask to the one op in its region, and gives that op's results."""
    masked_operands: int = 0
    """To how many of the first operands such a mask applies."""
    reduces: bool = False
    """It folds the lanes of a vector."""
    accumulator: int | None = None
    """Each result lane is accumulated onto this operand's."""

    # Values
    constant: str | None = None
    """The attribute that holds its value."""
    splats: bool = False
    """It repeats the elements of its first operand."""
    clamps: bool = False
    """Its operands are the least value, the value, and the greatest."""
    selects: bool = False
    """Its operands are the condition, the value if true and the value if false."""
    predicate: Callable[[Operation], str | None] | None = None
    """Of a comparison of two floats, as `arith.cmpf` spells it. None for an order that is not IEEE's."""
    tests_bad: Callable[[Operation], bool] | None = None
    """Whether its purpose is to see a NaN or an inf, although its role is not TEST."""
    reinterprets: bool = False
    masks_bits: bool = False
    """An `and` or a shift, which can single out the bits of an exponent."""
    compares_integers: bool = False
