"""Builds a function of `nanpass` ops, and runs it before lowering, after it, and compiled."""

import llvm_tools
import numpy as np
import pytest
from xdsl.context import Context

import nanpass
from nanpass.reader import parse, to_text
from nanpass.scalars.elements import mlir_name
from nanpass.transforms.lower import LowerPass

WAYS = pytest.mark.parametrize("way", ["interpreted", "lowered", "compiled"])


def lowered(text, **options):
    module = parse(text)
    LowerPass(**options).apply(Context(), module)
    assert "nanpass." not in to_text(module, locations=False).replace("nanpass.status", "")
    return module


def run(way, text, *arrays):
    if way == "compiled":
        return llvm_tools.run(lowered(text), *arrays, before=["--convert-arith-to-apfloat"] * ("f6E" in text))
    return nanpass.run(parse(text) if way == "interpreted" else lowered(text), *arrays)


def runnable(way, names):
    """The types without FP6 if they are compiled: the pass that FP6 needs fails on any f64 beside it."""
    return [name for name in names if way != "compiled" or not name.startswith("f6")]


def tensor(shape, element):
    return "tensor<" + "".join(f"{size}x" for size in shape) + f"{element}>"


class Program:
    """Many ops in one function, since each compilation takes a while. Every op's results are returned."""

    def __init__(self):
        self.arrays, self.arguments, self.lines, self.results = [], [], [], []

    def argument(self, array, type_=None):
        """A value is its name and its type."""
        array = np.asarray(array)
        self.arrays.append(array)
        self.arguments.append((f"%a{len(self.arrays)}", type_ or tensor(array.shape, mlir_name(array.dtype))))
        return self.arguments[-1]

    def op(self, name, operands, *types, options=""):
        results = [(f"%r{len(self.results) + at}", type_) for at, type_ in enumerate(types)]
        self.results += results
        options = options and f", {options}"
        signature = f"({_types(operands)}) -> ({_types(results)})"
        self.lines.append(f"{_names(results)} = nanpass.{name} {_names(operands)}{options} : {signature}")
        return results[0] if len(results) == 1 else results

    @property
    def text(self):
        parameters = ", ".join(f"{name}: {type_}" for name, type_ in self.arguments)
        end = f"func.return {_names(self.results)} : {_types(self.results)}"
        return "\n".join(
            [f"func.func @main({parameters}) -> ({_types(self.results)}) {{", *self.lines, end, "}"]
        )

    def outputs(self, way):
        """Each result, with the line that made it."""
        lines = [
            next(line for line in self.lines if f"{name} " in line.replace(",", " "))
            for name, _ in self.results
        ]
        return list(zip(lines, run(way, self.text, *self.arrays), strict=True))


def _names(values):
    return ", ".join(name for name, _ in values)


def _types(values):
    return ", ".join(type_ for _, type_ in values)
