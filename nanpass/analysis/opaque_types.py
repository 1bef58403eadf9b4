"""Types that hold floats where no pass can look, such as `!torch.vtensor<[4],f32>`."""

import re
from functools import lru_cache

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.dialects.checks import holds_floats
from nanpass.ir.types import element_type, is_quantised, type_name

_NAMES_FLOATS = re.compile(r"(?<![a-wyz])(b?f16|t?f32|f64|f80|f128|f8E\w+)(?![a-z\d])|\b(float|double)\b")
# Without its element type, torch's tensor may hold anything.
_UNTYPED_TENSOR = re.compile(r"!torch\.v?tensor(<.*unk>)?")


def is_opaque(type_: Attribute) -> bool:
    """Whether the type, such as a tuple or a pointer, could hold floats where a check cannot look."""
    return isinstance(type_, builtin.TupleType) or type_name(type_).startswith(("llvm.", "ptr."))


def hides_floats(type_: Attribute) -> bool:
    """Whether the type's text speaks of floats, although it is no float, nor a builtin container of them."""
    if holds_floats(type_) or isinstance(element_type(type_), builtin.IntegerType | builtin.IndexType):
        return False
    return not (is_quantised(type_) or isinstance(type_, builtin.FunctionType)) and _names_floats(str(type_))


@lru_cache(1024)
def _names_floats(text: str) -> bool:
    return bool(_NAMES_FLOATS.search(text) or _UNTYPED_TENSOR.fullmatch(text))
