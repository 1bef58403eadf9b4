"""A machine that holds each op, and each primitive inside one, to what its role promises."""

import ml_dtypes
import numpy as np

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import role_of
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import MemRef
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import can_be_bad
from nanpass.semantics.roles import Role


def special_values(dtype):
    """Both signs of: zero, the ends of the range, a few ordinary numbers, inf and NaN."""
    if dtype.kind == "c":
        parts = np.float32([0, 1, -1, 3e38, np.inf, -np.inf, np.nan])
        return np.stack(np.meshgrid(parts, parts), -1).astype(f"f{dtype.itemsize // 2}").view(dtype).ravel()
    info = ml_dtypes.finfo(dtype)
    ends = [float(x) for x in (info.smallest_subnormal, info.smallest_normal, info.max)]
    values = np.array([0, 0.5, 1, 1.5, 2, 3, *ends, np.inf, np.nan])
    with np.errstate(all="ignore"):
        return np.concatenate([values, -values]).astype(dtype)


def where(test, array):
    return test(widen(np.asarray(array))) if can_be_bad(array.dtype) else np.zeros(array.shape, bool)


def is_bad(array):
    return where(lambda x: ~np.isfinite(x), array)


def broken_promises(role, operands, results, *, by_element):
    """The promises of `role` that these arrays break."""
    floats = [result for result in results if can_be_bad(result.dtype)]
    gives_own = role in (Role.CONSTANT, Role.EMPTY, Role.CONTROL)
    for result in floats if not (role.may_compute_bad or gives_own) else ():
        for kind in (np.isnan, np.isinf):
            held = [where(kind, operand) for operand in operands]
            allowed = any_of(held) if by_element else any(mask.any() for mask in held)
            if (where(kind, result) > allowed).any():
                yield f"makes an element for which {kind.__name__} is true"
    for result in floats if role.keeps_bad else ():
        entered = any_of(map(is_bad, operands)) if by_element else any(is_bad(x).any() for x in operands)
        if (entered > (is_bad(result) if by_element else is_bad(result).any())).any():
            yield "turns a bad element finite"


def any_of(masks):
    return np.logical_or.reduce(np.broadcast_arrays(False, *masks))


class Auditor(Machine):
    def __init__(self, function, arrays):
        run = Run(function.parent_op(), (), entry=decoded(function, "sym_name"), values=arrays)
        super().__init__(run.again(observers=(self._after_op,)))
        self.broken = set()

    def apply_many(self, primitive, *operands):
        results = super().apply_many(primitive, *operands)
        role = primitive.role
        if role.mixes_elements and primitive.keeps_bad:
            for position, operand in enumerate(operands):
                reach = primitive.reach(position, is_bad(operand), operands)
                if any(can_be_bad(x.dtype) and ((reach != 0) > is_bad(x)).any() for x in results):
                    self._note(role, ["turns a bad element finite"])
        elif role is not Role.BITCAST:
            self._note(role, broken_promises(role, operands, results, by_element=role.is_elementwise))
        return results

    def _after_op(self, op, calls, operands, results):
        if self.step.operands != tuple(map(id, op.operands)):
            return  # a whole reduction, which runs under the name of its combining op
        role = role_of(op)
        operands, results = self._arrays(operands), self._arrays(results)
        same_shapes = len({array.shape for array in (*operands, *results)} - {()}) <= 1
        by_element = role.is_elementwise and same_shapes
        self._note(role, broken_promises(role, self._read(op, operands), results, by_element=by_element))

    def _read(self, op, operands):
        """What the op computes with. A global is no operand, and TOSA's last operands only serve integers."""
        if op_name(op).startswith("tosa.") and role_of(op).keeps_bad and len(operands) > 2:
            return operands[: -1 if op_name(op) == "tosa.mul" else -2]
        held = self._arrays(value for value in self.state.values() if isinstance(value, MemRef))
        return [*operands, *held]

    def _arrays(self, values):
        """The op may have freed a memref."""
        shaped = (value for value in values if isinstance(value, np.ndarray | MemRef))
        return [
            np.asarray(it.storage.data[it.positions()]) if isinstance(it, MemRef) else it for it in shaped
        ]

    def _note(self, role, promises):
        self.broken.update(f"{op_name(self.step.op)}, as {role.name}, {promise}" for promise in promises)
