"""Sums of products, on BLAS. Every matmul, dot and convolution ends here."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import BOOL, Array, DType, is_float, is_integer
from nanpass.semantics.roles import Role

Labels = Sequence[Hashable]


def contraction(lhs_labels: Labels, rhs_labels: Labels, result_labels: Labels, dtype: DType) -> Primitive:
    """As `np.einsum`, with a label an axis; no operand repeats a label. Narrow floats are summed in f32."""
    batch = [label for label in result_labels if label in lhs_labels and label in rhs_labels]
    rows = [label for label in result_labels if label in lhs_labels and label not in rhs_labels]
    columns = [label for label in result_labels if label not in lhs_labels]
    summed = [label for label in dict.fromkeys([*lhs_labels, *rhs_labels]) if label not in result_labels]
    product_labels = batch + rows + columns
    order = [product_labels.index(label) for label in result_labels]

    def kernel(lhs: Array, rhs: Array) -> Array:
        sizes = dict(zip(lhs_labels, lhs.shape)) | dict(zip(rhs_labels, rhs.shape))

        def matrices(array: Array, labels: Labels, first: Labels, second: Labels) -> Array:
            wanted = [*batch, *first, *second]
            array = align(_accumulable(array, dtype), labels, wanted)
            if len(labels) < len(wanted):
                array = np.broadcast_to(array, [sizes[label] for label in wanted])
            inner = [math.prod(sizes[label] for label in group) for group in (first, second)]
            array = array.reshape([sizes[label] for label in batch] + inner)
            # Without a unit stride in the matrix, NumPy falls back from BLAS to a slow loop.
            strides = array.strides[-2:]
            return array if array.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(array)

        left, right = matrices(lhs, lhs_labels, rows, summed), matrices(rhs, rhs_labels, summed, columns)
        product = np.matmul(left, right)
        product = round_to(product, dtype) if is_float(dtype) else product.astype(dtype, copy=False)
        return product.reshape([sizes[label] for label in product_labels]).transpose(order)

    def reach(position: int, mask: Array, operands: Sequence[Array]) -> Array:
        labels = (lhs_labels, rhs_labels)[position]
        hit = mask.max(tuple(axis for axis, label in enumerate(labels) if label in summed), initial=0)
        return align(np.asarray(hit), [label for label in labels if label not in summed], result_labels)

    return Primitive(Role.CONTRACT, kernel, reach=reach, labels=(lhs_labels, rhs_labels, result_labels))


def align(array: Array, labels: Labels, wanted: Labels) -> Array:
    """A view with its axes in the order of `wanted`, and size 1 where it lacks the label."""
    array = array.transpose([labels.index(label) for label in wanted if label in labels])
    if len(labels) == len(wanted):
        return array
    return array[tuple(slice(None) if label in labels else None for label in wanted)]


def _accumulable(array: Array, dtype: DType) -> Array:
    if dtype == BOOL:
        return array.astype(BOOL, copy=False)
    if is_integer(dtype):
        return array.astype(np.int64)  # wraps as every narrower type does
    array = widen(array)
    if dtype.itemsize > array.itemsize or array.dtype.kind not in "fc":
        return array.astype(dtype if dtype.itemsize >= 4 else np.float32)
    return array
