"""The bit tests, on every pattern of each narrow float type and on the edges of the wide ones."""

import llvm_tools
import numpy as np
import pytest
from lowering_tools import lowered, on_xla

from nanpass.scalars.elements import FLOATS, mlir_name
from nanpass.status import decode_status

NARROW = [name for name in FLOATS if name.startswith("f8") or name.endswith("f16")]


def patterns(name):
    dtype = FLOATS[name]
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def kinds(array):
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float32)
    return np.isnan(wide) * 1 + (wide == np.inf) * 2 + (wide == -np.inf) * 4


def test_every_narrow_pattern_under_llvm():
    """For each type, a loop collects the flag that one check gives on each pattern."""
    lines, sizes = [], {name: len(patterns(name)) for name in NARROW}
    for name in NARROW:
        lines.append(f'func.func @{name}(%x: {name}) {{ nanpass.check %x, "{name}" : {name}\n return }}')
    text = llvm_tools.mlir_opt(lowered("\n".join(lines), "status"))
    status = f"tensor<{len(NARROW) + 1}xi32>"
    loops = "".join(
        f"""%size{n} = arith.constant {size} : index
        %slot{n} = arith.constant {n + 1} : index
        %flags{n} = memref.alloc() : memref<{size}xi32>
        scf.for %i = %zero to %size{n} step %one {{
          %x = memref.load %{name}[%i] : memref<{size}x{name}>
          %status = func.call @{name}(%x) : ({name}) -> {status}
          %flag = tensor.extract %status[%slot{n}] : {status}
          memref.store %flag, %flags{n}[%i] : memref<{size}xi32> }}\n"""
        for n, (name, size) in enumerate(sizes.items())
    )
    arguments = ", ".join(f"%{name}: memref<{size}x{name}>" for name, size in sizes.items())
    types = ", ".join(f"memref<{size}xi32>" for size in sizes.values())
    main = f"""func.func @main({arguments}) -> ({types}) {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      {loops} return {", ".join(f"%flags{n}" for n in range(len(NARROW)))} : {types} }}"""
    results = llvm_tools.run(text.rstrip().removesuffix("}") + main + "}", *map(patterns, NARROW))
    for name, result in zip(NARROW, results, strict=True):
        np.testing.assert_array_equal(result, kinds(patterns(name)), name)


def test_every_type_on_xla():
    """Each argument holds all the patterns of one type and kind, and its check must name that kind."""
    groups = [(patterns(name), kind) for name in NARROW for kind in (0, 1, 2, 4)]
    groups = [(array[kinds(array) == kind], kind) for array, kind in groups if (kinds(array) == kind).any()]
    for dtype in (np.float32, np.float64):
        edges = np.finfo(dtype)
        groups.append((np.array([edges.max, edges.min, edges.smallest_subnormal, -0.0], dtype), 0))
        groups += [(np.array([0, x], dtype), kind) for x, kind in ((-np.nan, 1), (np.inf, 2), (-np.inf, 4))]
    groups += [(np.array([complex(1, -np.inf)], np.complex64), 4), (np.array([complex(0, np.nan)]), 1)]
    types = [f"tensor<{len(array)}x{mlir_name(array.dtype)}>" for array, _ in groups]
    module = lowered(
        f"""func.func @main({", ".join(f"%x{n}: {t}" for n, t in enumerate(types))}) {{
          %unused = "stablehlo.constant"() <{{value = dense<0> : tensor<i32>}}> : () -> tensor<i32>
          {" ".join(f'nanpass.check %x{n}, "{t}" : {t}' for n, t in enumerate(types))}
          return }}"""
    )
    (status,) = on_xla(module, *(array for array, _ in groups))
    assert status[1:].tolist() == [kind for _, kind in groups]
    assert decode_status(module, status).first.kinds == ("nan",)


@pytest.mark.parametrize("wide", ["f80", "f128"])
def test_types_wider_than_numpy_has(wide):
    checks = "".join(
        f'%w{x} = arith.extf %{x} : f64 to {wide} nanpass.check %w{x}, "{x}" : {wide}\n' for x in "abcd"
    )
    module = lowered(f"func.func @main(%a: f64, %b: f64, %c: f64, %d: f64) {{ {checks} return }}", "status")
    assert llvm_tools.run(module, 1e308, np.nan, np.inf, -np.inf)[0][1:].tolist() == [0, 1, 2, 4]
