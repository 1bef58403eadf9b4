"""StableHLO's sums of products, transforms and matrix solvers."""

import re
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.convolution import Convolution
from nanpass.interpreter.kernels.fourier import fourier_transform
from nanpass.interpreter.kernels.linear_algebra import TriangularSolve, cholesky
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.stablehlo.decoding import case, converted, integers, used_integers
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import attribute, decoded, fields
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import FLOATS
from nanpass.semantics.roles import Role


def dot_labels(op: Operation, numbers: dict[str, Sequence[int]]) -> tuple[list[str], list[str], list[str]]:
    """A label for each axis of the two operands and of the result, from `dot_general`'s dimension numbers."""
    sides = []
    for side, operand in zip(("lhs", "rhs"), op.operands):
        labels = [f"{side} {axis}" for axis in range(len(shape_of(operand.type)))]
        for kind in ("batching", "contracting"):
            for position, axis in enumerate(numbers.get(f"{side}_{kind}_dimensions", ())):
                labels[axis] = f"{kind} {position}"
        sides.append(labels)
    lhs, rhs = sides
    batch = [lhs[axis] for axis in numbers.get("lhs_batching_dimensions", ())]
    return lhs, rhs, batch + [label for label in lhs + rhs if label.startswith(("lhs", "rhs"))]


def _dot_general(op: Operation) -> Primitive | Routine:
    if len(op.operands) > 2:
        raise UnsupportedError("a product with block scaling or structured sparsity is not supported")
    labels, dtype = dot_labels(op, fields(decoded(op, "dot_dimension_numbers"))), dtype_of(op.results[0].type)
    algorithm = attribute(op, "algorithm")
    if algorithm is None:
        return contraction(*labels, dtype)
    # An algorithm such as F16_F16_F16 rounds the operands and the sum, and either can overflow.
    details, f32 = fields(algorithm), FLOATS["f32"]
    lhs, rhs, total = (
        FLOATS.get(details[f"{name}_type"], f32)
        for name in ("lhs_precision", "rhs_precision", "accumulation")
    )
    # Several products of parts, as in BF16_BF16_F32_X3, make up for the narrow operands.
    rounds_operands = details["num_primitive_operations"] == 1
    product = contraction(*labels, dtype if total == f32 and dtype.itemsize < 4 else total)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        if rounds_operands:
            operands = tuple(converted(machine, *pair) for pair in zip(operands, (lhs, rhs)))
        return [converted(machine, machine.apply(product, *operands), dtype)]

    return routine


def _dot(op: Operation) -> Primitive:
    last = len(shape_of(op.operands[0].type)) - 1
    labels = dot_labels(op, {"lhs_contracting_dimensions": [last], "rhs_contracting_dimensions": [0]})
    return contraction(*labels, dtype_of(op.results[0].type))


def _einsum(op: Operation) -> Primitive:
    config = decoded(op, "einsum_config")
    match = re.fullmatch(r"(\w*),(\w*)->(\w*)", config.replace(" ", ""))
    if match is None or any(len(set(labels)) < len(labels) for labels in match.groups()):
        raise UnsupportedError(f"the einsum `{config}` is not supported")
    return contraction(list(match[1]), list(match[2]), list(match[3]), dtype_of(op.results[0].type))


def _convolution_axes(op: Operation) -> list[list[int]]:
    """From `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, or from the raw fields."""
    numbers = decoded(op, "dimension_numbers")
    if raw := fields(numbers):
        names = [
            ("input_batch", "input_feature", "input_spatial"),
            ("kernel_output_feature", "kernel_input_feature", "kernel_spatial"),
            ("output_batch", "output_feature", "output_spatial"),
        ]
        return [
            [
                raw.get(f"{first}_dimension", 0),
                raw.get(f"{second}_dimension", 0),
                *raw.get(f"{rest}_dimensions", ()),
            ]
            for first, second, rest in names
        ]
    layouts = [re.findall(r"\w+", layout) for layout in re.findall(r"\[([^\]]*)\]", str(numbers))]
    return [
        [layout.index(letter) for letter in (*letters, *map(str, range(len(layout) - 2)))]
        for layout, letters in zip(layouts, ("bf", "oi", "bf"), strict=True)
    ]


def _convolution(op: Operation) -> Routine:
    """Also `dynamic_conv`, whose padding is an operand."""
    input_axes, kernel_axes, output_axes = _convolution_axes(op)
    ones, dtype = [1] * (len(input_axes) - 2), dtype_of(op.results[0].type)
    convolve = Convolution(
        input_axes=input_axes,
        kernel_axes=kernel_axes,
        output_axes=output_axes,
        window_strides=integers(op, "window_strides", ones) or ones,
        padding=integers(op, "padding", ()) or [[0, 0]] * len(ones),
        lhs_dilation=integers(op, "lhs_dilation", ones) or ones,
        rhs_dilation=integers(op, "rhs_dilation", ones) or ones,
        window_reversal=integers(op, "window_reversal", ()),
        feature_group_count=decoded(op, "feature_group_count"),
        batch_group_count=decoded(op, "batch_group_count"),
    )

    def routine(
        machine: Machine, lhs: Tensor, rhs: Tensor, padding: Tensor | None = None
    ) -> Sequence[Tensor]:
        padded = convolve if padding is None else replace(convolve, padding=used_integers(machine, padding))
        return [padded(machine, lhs, rhs, dtype)]

    return routine


def _fft(op: Operation) -> Primitive:
    return fourier_transform(case(op, "fft_type"), integers(op, "fft_length"), dtype_of(op.results[0].type))


def _cholesky(op: Operation) -> Routine:
    lower = decoded(op, "lower", False)
    return lambda machine, matrices: [cholesky(machine, matrices, lower)]


def _triangular_solve(op: Operation) -> Routine:
    solve = TriangularSolve(
        left_side=decoded(op, "left_side"),
        lower=decoded(op, "lower"),
        unit_diagonal=decoded(op, "unit_diagonal"),
        transpose=case(op, "transpose_a") != "NO_TRANSPOSE",
        conjugate=case(op, "transpose_a") == "ADJOINT",
    )
    return lambda machine, a, b: [solve(machine, a, b)]


ROWS = {
    "cholesky": Row(Role.OPAQUE, _cholesky),
    "convolution": Row(Role.CONTRACT, _convolution),
    "dot": Row(Role.CONTRACT, _dot),
    "dot_general": Row(Role.CONTRACT, _dot_general),
    "dynamic_conv": Row(Role.CONTRACT, _convolution),
    "einsum": Row(Role.CONTRACT, _einsum),
    "fft": Row(Role.OPAQUE, _fft),
    "triangular_solve": Row(Role.OPAQUE, _triangular_solve),
}
