"""The `index` dialect, which is `arith` on 64 bits under other names."""

import numpy as np

from nanpass.interpreter.rows import Row, primitive
from nanpass.interpreter.tables import arith
from nanpass.ir.attributes import decoded, enum_case
from nanpass.semantics.roles import Role

_WITH_I = (
    "add sub mul and or xor shl divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu shrs shru"
)

ROWS = {
    **{f"index.{name}": arith.ROWS[f"arith.{name}i"] for name in _WITH_I.split()},
    "index.constant": arith.ROWS["arith.constant"],
    "index.bool.constant": arith.ROWS["arith.constant"],
    "index.casts": arith.ROWS["arith.index_cast"],
    "index.castu": arith.ROWS["arith.index_castui"],
    "index.cmp": Row(
        Role.COMPARE, lambda op: arith.compare_integers(op, enum_case(decoded(op, "pred"))), True
    ),
    "index.sizeof": primitive(Role.CONSTANT, lambda op: lambda: np.int64(64), lanewise=True),
}
