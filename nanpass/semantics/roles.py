"""What an op can do to a bad element, which is a NaN or an inf.

Checks are left out on a role's word. Other code asks the predicates below and keeps no set of roles.
"""

from enum import Enum, auto
from functools import cached_property


class Role(Enum):
    CONSTANT = auto()
    """Gives a value written in the program."""
    EMPTY = auto()
    """Gives memory or a tensor whose contents are undefined."""
    MOVE = auto()
    """Copies elements. The kernel must work on any dtype, and invent no element."""
    SHAPE = auto()
    """Reads only its operands' shapes, or has no operand, and gives no bad element (dim, iota)."""

    # Element by element, on operands that broadcast against each other.
    EXACT = auto()
    """Bad exactly where the operand is (negate, abs)."""
    KEEPING = auto()
    """May make a bad element, and a bad operand always gives one (add, log)."""
    ARITHMETIC = auto()
    """May make a bad element, and may turn one finite (divide, exp)."""
    PICK = auto()
    """Gives one of its operands, chosen by value (maximum, clamp)."""
    SELECT = auto()
    """Operands: condition, value if true, value if false."""
    PART = auto()
    """Keeps a part of each element and drops the rest (real, imag)."""
    COMPARE = auto()
    TEST = auto()
    """Asks on purpose whether an element is bad (is_finite, cmpf uno)."""
    LOGIC = auto()
    """And, or: one true or false operand can decide the result alone."""
    CAST = auto()
    BITCAST = auto()

    # Across elements.
    CONTRACT = auto()
    """Sums products. A bad element that enters a sum leaves it bad."""
    REDUCE = auto()
    SORT = auto()
    OPAQUE = auto()
    """Any result element may depend on any operand element (fft, cholesky, custom calls)."""

    # These are an op's role, never a primitive's.
    CONTROL = auto()
    """Passes values to and from regions, blocks or functions, and computes nothing itself."""
    STRUCTURED = auto()
    """Applies a scalar body across tensors (linalg ops, scatter, map)."""
    MEMORY = auto()
    """Reads, writes, frees or views a memref."""
    EFFECT = auto()
    """Looks at values and gives no data: checks, assertions, printing."""
    UNKNOWN = auto()
    """The op has no row, so it may do anything."""

    # Which elements a result depends on

    @cached_property
    def is_elementwise(self) -> bool:
        """Each result element depends on the operands' elements at its own index."""
        return Role.EXACT.value <= self.value <= Role.BITCAST.value

    @cached_property
    def mixes_elements(self) -> bool:
        """A result element may depend on many elements of one operand."""
        return self in (Role.CONTRACT, Role.REDUCE, Role.SORT, Role.OPAQUE)

    @cached_property
    def needs_what_enters(self) -> bool:
        """A result element depends on every whole element that enters it. `and` and `any` may not."""
        return (self.is_elementwise and self not in (Role.LOGIC, Role.BITCAST)) or self is Role.CONTRACT

    @cached_property
    def only_moves(self) -> bool:
        """Elements go from place to place, and nothing looks at them."""
        return self in (Role.MOVE, Role.MEMORY, Role.CONTROL)

    @cached_property
    def only_chooses(self) -> bool:
        """The op compares its operands or gives one of them, so only their order matters to it."""
        return self in (Role.COMPARE, Role.TEST, Role.SELECT, Role.PICK)

    @cached_property
    def keeps_value(self) -> bool:
        """An element stays the same number, as far as it can, in another type or place."""
        return self in (Role.MOVE, Role.SELECT, Role.CAST, Role.BITCAST, Role.SORT)

    @cached_property
    def copies_elements(self) -> bool:
        """Each result element is an operand's, whatever its value, so the op is exact in any type."""
        return self in (Role.MOVE, Role.SELECT)

    @cached_property
    def leaves_values_alone(self) -> bool:
        """The op gives a value that it holds, or hands on those that it is given, and reads no element."""
        return self in (Role.CONSTANT, Role.EMPTY, Role.CONTROL)

    @cached_property
    def gives_no_data(self) -> bool:
        """No result element comes from an operand's elements or from a value in the program."""
        return self in (Role.SHAPE, Role.EMPTY)

    @cached_property
    def creates_value(self) -> bool:
        """The result is there without any computing: a constant, or undefined contents."""
        return self in (Role.CONSTANT, Role.EMPTY)

    @cached_property
    def only_places_constants(self) -> bool:
        """On constants, the op gives a constant that a compiler need not compute."""
        return self in (Role.CONSTANT, Role.MOVE) or self.gives_no_data

    @cached_property
    def only_reorders(self) -> bool:
        """The result holds its operand's elements, in other places."""
        return self in (Role.MOVE, Role.SORT)

    @cached_property
    def only_decides(self) -> bool:
        """The op acts on truth values, and neither rounds nor compares numbers."""
        return self in (Role.SELECT, Role.LOGIC)

    @cached_property
    def folds_elements(self) -> bool:
        """Many elements are combined into one, as in a sum."""
        return self in (Role.CONTRACT, Role.REDUCE)

    @cached_property
    def orders_elements(self) -> bool:
        """A result may say where an element stands among the others."""
        return self in (Role.REDUCE, Role.SORT)

    @cached_property
    def computes_in_body(self) -> bool:
        """If the op has a region, the ops in it do all its arithmetic."""
        return self in (Role.REDUCE, Role.STRUCTURED)

    @cached_property
    def has_opaque_regions(self) -> bool:
        """If the op has regions, they are no scalar body, and their ops do not say what the results hold."""
        return self in (Role.CONTROL, Role.UNKNOWN)

    @cached_property
    def is_refined_by_primitive(self) -> bool:
        """The primitive may say more: what a cast can hold, that a comparison tests, that a fold keeps."""
        return self in (Role.CAST, Role.COMPARE, Role.REDUCE, Role.OPAQUE)

    @cached_property
    def only_looks(self) -> bool:
        """The op compares, measures or checks its operands, so any value of their type will do."""
        return self in (Role.COMPARE, Role.SHAPE, Role.EFFECT)

    # Making a bad element

    @cached_property
    def only_passes_bad(self) -> bool:
        """Each bad element of a result is one that an operand, or the memory that it names, holds."""
        return self in (Role.MOVE, Role.MEMORY, Role.EXACT, Role.PICK, Role.SELECT, Role.PART)

    @cached_property
    def may_compute_bad(self) -> bool:
        """The op may compute a bad element from finite ones. A constant holds one, and computes none."""
        without_arithmetic = (Role.CONSTANT, Role.EMPTY, Role.SHAPE, Role.CONTROL, Role.SORT)
        return not (self.only_passes_bad or self in without_arithmetic)

    # Losing a bad element

    @cached_property
    def keeps_bad(self) -> bool:
        """A bad element that enters a float result always leaves it bad."""
        return self in (Role.EXACT, Role.KEEPING, Role.CONTRACT)

    @cached_property
    def only_keeps_or_drops(self) -> bool:
        """A bad element is handed on, dropped or tested on purpose. Nothing finite is computed from it."""
        return self.only_moves or self in (Role.SELECT, Role.PART, Role.TEST, Role.SHAPE, Role.EFFECT)

    @cached_property
    def usually_keeps_inf(self) -> bool:
        """A guess, not a promise: an inf operand tends to give an inf."""
        keeps = self.keeps_bad or self.keeps_value or self is Role.STRUCTURED
        return keeps and self not in (Role.CONTRACT, Role.BITCAST)

    @cached_property
    def may_rank(self) -> bool:
        """An integer result may be a position that was chosen by comparing floats (argmax, top-k)."""
        return self in (Role.REDUCE, Role.SORT, Role.STRUCTURED, Role.OPAQUE, Role.UNKNOWN)

    # On a processor

    @cached_property
    def works_on_bits(self) -> bool:
        """No float instruction touches the elements, so subnormals are never flushed."""
        return (self.keeps_value and self is not Role.CAST) or self in (Role.CONSTANT, Role.SHAPE, Role.PART)
