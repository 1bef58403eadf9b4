"""Pushes a `ModuleOp` or its text, with no `nanpass` op left, through the real MLIR and LLVM."""

import io
import math
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from support import need_tool
from xdsl.dialects import builtin

from nanpass.interpreter.entry import find_entry
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import signature
from nanpass.ir.types import dtype_of, element_type, shape_of
from nanpass.reader import parse, to_text

FROM_TOSA = (
    "--pass-pipeline=builtin.module(func.func(tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-arith{include-apply-rescale},tosa-to-tensor),canonicalize)"
)
BUFFERIZE = (
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
    " allow-return-allocs-from-loops",
)
TO_LLVM = (
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--convert-vector-to-scf",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-complex-to-standard",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-vector-to-llvm",
    "--arith-expand",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
)


class Aborted(Exception):
    """The program called `abort`. `output` is what reached the pipe."""

    def __init__(self, output):
        super().__init__(output)
        self.output = output


def _tool(name, text, *flags):
    done = subprocess.run([need_tool(name), *flags], input=text, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, f"{name} failed:\n{done.stderr[:3000]}"
    return done.stdout


def mlir_opt(module, *flags):
    return _tool("mlir-opt", module if isinstance(module, str) else to_text(module), *flags)


def translate(module, *flags):
    return _tool("mlir-translate", module if isinstance(module, str) else to_text(module), *flags)


def _bufferized(module, before, in_place_loops=False):
    flags = (
        [flag.replace(" allow-return-allocs-from-loops", "") for flag in BUFFERIZE]
        if in_place_loops
        else BUFFERIZE
    )
    text = module if isinstance(module, str) else to_text(module)
    return mlir_opt(mlir_opt(text, FROM_TOSA) if "tosa." in text else text, *before, *flags)


def to_llvm_ir(module, *, before=()):
    """`before` are flags of `mlir-opt` to run first."""
    return translate(mlir_opt(_bufferized(module, before), *TO_LLVM), "--mlir-to-llvmir")


def optimised(module, *, before=()):
    """The LLVM IR after `opt -O3` for this machine."""
    triple = re.search(r"Default target: (\S+)", _tool("opt", "", "--version"))[1]
    return _tool("opt", to_llvm_ir(module, before=before), "-O3", "-S", f"-mtriple={triple}", "-mcpu=native")


def run(module, *arrays, entry=None, before=(), in_place_loops=False):
    """The results under `mlir-runner -O3`. The arrays are read at run time, so LLVM cannot fold them."""
    return run_timed(module, *arrays, entry=entry, before=before, in_place_loops=in_place_loops)[0]


def run_timed(module, *arrays, entry=None, before=(), after=(), calls=1, in_place_loops=False):
    """The results, and the CPU seconds of each call. `after` are flags to run after bufferization."""
    function = find_entry(parse(module) if isinstance(module, str) else module, entry)
    type_ = signature(function)
    arrays = [np.asarray(array, dtype_of(t)) for array, t in zip(arrays, type_.inputs, strict=True)]
    text = _bufferized(module, before, in_place_loops)
    with tempfile.TemporaryFile() as inputs, tempfile.TemporaryFile() as outputs:
        inputs.write(b"".join(array.tobytes() for array in arrays))
        inputs.seek(0)
        driver = _Driver(outputs.fileno()).text(
            decoded(function, "sym_name"), type_, arrays, calls, "--buffer-deallocation-pipeline" in after
        )
        text = mlir_opt(text, *after) if after else text
        text = re.sub(r"^module .*\{$", lambda found: found[0] + driver, text, count=1, flags=re.MULTILINE)
        _run_driver(mlir_opt(text, *TO_LLVM), inputs, outputs)
        outputs.seek(0)
        data = io.BytesIO(outputs.read())
    seconds = _read(data, np.dtype(np.int64), (calls,)) / 1e6
    results = []
    for result in type_.outputs:
        shape = _read(data, np.dtype(np.int64), (len(shape_of(result)),))
        results.append(_read(data, dtype_of(result), tuple(shape)))
    return tuple(results), seconds


def _read(data, dtype, shape):
    return np.frombuffer(data.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _run_driver(text, inputs, outputs):
    runner = need_tool("mlir-runner")
    folder = Path(runner).resolve().parent.parent / "lib"
    names = ("c_runner_utils", "apfloat_wrappers")
    libraries = [str(path) for name in names for path in sorted(folder.glob(f"libmlir_{name}.*"))[:1]]
    with tempfile.NamedTemporaryFile("w", suffix=".mlir", encoding="utf-8") as program:
        program.write(text)
        program.flush()
        flags = [
            "-O3",
            "--mattr=-avx512bf16,-avxneconvert",  # their conversion to bf16 flushes subnormals
            "-e",
            "test_driver",
            "-entry-point-result=void",
            "-shared-libs=" + ",".join(libraries),
        ]
        done = subprocess.run(
            [runner, program.name, *flags], stdin=inputs, pass_fds=[outputs.fileno()], capture_output=True
        )
    if done.returncode == -signal.SIGABRT:
        raise Aborted(done.stdout.decode())
    assert done.returncode == 0, f"mlir-runner failed ({done.returncode}):\n{done.stderr.decode()[:3000]}"


def _memref(shape, element):
    return "memref<" + "".join(f"{'?' if size < 0 else size}x" for size in shape) + f"{element}>"


def _passed_as(type_):
    return (
        _memref(shape_of(type_), type_.element_type) if isinstance(type_, builtin.TensorType) else str(type_)
    )


class _Driver:
    """Writes a function that reads the arguments from stdin, calls the entry and writes out its results."""

    def __init__(self, descriptor):
        self.descriptor, self.lines = descriptor, []

    def text(self, entry, type_, arrays, calls, frees):
        arguments = ", ".join(self.argument(t, array) for t, array in zip(type_.inputs, arrays))
        inputs, outputs = (", ".join(map(_passed_as, types)) for types in (type_.inputs, type_.outputs))
        count = len(type_.outputs)
        for call in range(calls):
            start = self.value("func.call @clock() : () -> i64")
            results = f"%results{call}:{count} = " if count else ""
            self.lines.append(f'{results}func.call @"{entry}"({arguments}) : ({inputs}) -> ({outputs})')
            end = self.value("func.call @clock() : () -> i64")
            self.result(builtin.i64, self.value(f"arith.subi {end}, {start} : i64"))
            for position, result in enumerate(type_.outputs if frees and call < calls - 1 else ()):
                self.lines.append(f"memref.dealloc %results{call}#{position} : {_passed_as(result)}")
        for position, result in enumerate(type_.outputs):
            self.result(result, f"%results{calls - 1}#{position}")
        return "\n".join(
            [
                "\nfunc.func private @clock() -> i64",
                *(f"func.func private @{name}(i32, index, index) -> index" for name in ("read", "write")),
                "func.func @test_driver() {",
                *self.lines,
                "return\n}",
            ]
        )

    def value(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def index(self, number):
        return self.value(f"arith.constant {number} : index")

    def transfer(self, name, descriptor, buffer, type_, size):
        stream = self.value(f"arith.constant {descriptor} : i32")
        address = self.value(f"memref.extract_aligned_pointer_as_index {buffer} : {type_} -> index")
        self.value(f"func.call @{name}({stream}, {address}, {size}) : (i32, index, index) -> index")

    def argument(self, type_, array):
        element = element_type(type_)
        held = _memref(array.shape, element)
        buffer = self.value(f"memref.alloc() : {held}")
        self.transfer("read", 0, buffer, held, self.index(array.nbytes))
        if isinstance(type_, builtin.TensorType | builtin.MemRefType):
            return self.value(f"memref.cast {buffer} : {held} to {_passed_as(type_)}")
        points = (", ".join(map(self.index, point)) for point in np.ndindex(array.shape))
        elements = ", ".join([self.value(f"memref.load {buffer}[{point}] : {held}") for point in points])
        is_vector = isinstance(type_, builtin.VectorType)
        return self.value(f"vector.from_elements {elements} : {type_}") if is_vector else elements

    def result(self, type_, value):
        element, shape, passed = element_type(type_), shape_of(type_), _passed_as(type_)
        sizes = [
            self.index(size)
            if size >= 0
            else self.value(f"memref.dim {value}, {self.index(axis)} : {passed}")
            for axis, size in enumerate(shape)
        ]
        total = self.index(dtype_of(type_).itemsize)
        for size in sizes:
            self.result(builtin.IndexType(), size)
            total = self.value(f"arith.muli {total}, {size} : index")
        held, dynamic = _memref(shape, element), [size for size, known in zip(sizes, shape) if known < 0]
        buffer = self.value(f"memref.alloc({', '.join(dynamic)}) : {held}")
        if passed.startswith("memref"):
            self.lines.append(f"memref.copy {value}, {buffer} : {passed} to {held}")
        else:
            for point in np.ndindex(shape):
                extract = f"vector.extract {value}[{', '.join(map(str, point))}] : {element} from {type_}"
                scalar = self.value(extract) if isinstance(type_, builtin.VectorType) else value
                self.lines.append(
                    f"memref.store {scalar}, {buffer}[{', '.join(map(self.index, point))}] : {held}"
                )
        self.transfer("write", self.descriptor, buffer, held, total)
