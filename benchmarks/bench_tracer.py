"""`nanpass.explain` where NaNs are everywhere, beside the same program on healthy inputs."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp

import nanpass
from benchmarks.harness import Result, compare, peak_megabytes, summarise
from nanpass.scalars.elements import Array

PEER = "the healthy run"
STEPS = 100_000
LAYERS, LAYER_SIZE = 100, 1 << 20


def _function(arguments: Sequence[str], body: Sequence[str], results: Sequence[str], type_: str) -> ModuleOp:
    """All its arguments and results are of one type, which the body calls `T`."""
    types = ", ".join([type_] * len(results))
    signature = f"({', '.join(f'{name}: {type_}' for name in arguments)}) -> ({types})"
    lines = "\n".join(body).replace("T", type_)
    return nanpass.parse(f"func.func @main{signature} {{\n{lines}\nreturn {', '.join(results)} : {types}\n}}")


def sum_of_arguments(count: int) -> ModuleOp:
    body = [f"%s{n} = arith.addf {f'%s{n - 1}' if n > 1 else '%w0'}, %w{n} : T" for n in range(1, count)]
    return _function([f"%w{n}" for n in range(count)], body, [f"%s{count - 1}"], "tensor<16x16xf32>")


def training_step(count: int) -> ModuleOp:
    """A layer for each weight, and then an update of each weight that depends on all of them."""
    axes = "#stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>"
    product = f"<{{dot_dimension_numbers = {axes}}}> : (T, T) -> T"
    body = ["%h0 = arith.constant dense<0.5> : T"]
    for n in range(count):
        body += [
            f'%p{n} = "stablehlo.dot_general"(%h{n}, %w{n}) {product}',
            f"%h{n + 1} = math.tanh %p{n} : T",
        ]
    body += [f"%new{n} = arith.subf %w{n}, %h{count} : T" for n in range(count)]
    weights, updated = ([f"%{name}{n}" for n in range(count)] for name in ("w", "new"))
    return _function(weights, body, updated, "tensor<16x16xf32>")


def guarded_logs() -> ModuleOp:
    """Each layer is `w + where(w > 0, log(w), 0) * 0`, so it meets the same negative element."""
    body = ["%zero = arith.constant dense<0.0> : T"]
    for n in range(LAYERS):
        body += [
            f"%c{n} = arith.cmpf ogt, %w{n}, %zero : T",
            f"%l{n} = math.log %w{n} : T",
            f"%s{n} = arith.select %c{n}, %l{n}, %zero : tensor<{LAYER_SIZE}xi1>, T",
            f"%p{n} = arith.mulf %s{n}, %zero : T",
            f"%w{n + 1} = arith.addf %w{n}, %p{n} : T",
        ]
    return _function(["%w0"], body, [f"%w{LAYERS}"], f"tensor<{LAYER_SIZE}xf32>")


def loop(*, guarded: bool, steps: int = STEPS) -> ModuleOp:
    """Adds up `log(x)`, or `where(x > 0, log(x), 0)`."""
    guard = ["%c = arith.cmpf ogt, %x, %zero : T", "%term = arith.select %c, %log, %zero : T"]
    body = [
        "%zero = arith.constant 0.0 : T",
        *(f"%c{n} = arith.constant {n} : index" for n in (0, 1, steps)),
        f"%r = scf.for %i = %c0 to %c{steps} step %c1 iter_args(%sum = %zero) -> (T) {{",
        "%log = math.log %x : T",
        *(guard if guarded else []),
        f"%next = arith.addf %sum, {'%term' if guarded else '%log'} : T",
        "scf.yield %next : T }",
    ]
    return _function(["%x"], body, ["%r"], "f32")


def _report(module: ModuleOp, *arrays: Array) -> str:
    return str(nanpass.explain(module, *arrays))


def _diverged_checkpoints() -> Iterator[Result]:
    """Equal ratios at both sizes show that the cost is linear."""
    for work, program in (("A sum of", sum_of_arguments), ("A training step on", training_step)):
        for count in (1000, 4000):
            module = program(count)
            bad, healthy = (
                partial(_report, module, *(np.full((16, 16), value, np.float32) for _ in range(count)))
                for value in (np.nan, 0.1)
            )
            yield compare(f"{work} {count:,} arguments that hold NaN", PEER, bad, healthy, target=3, rounds=5)


def _harmless_nans() -> Result:
    module, healthy = guarded_logs(), np.full(LAYER_SIZE, 2, np.float32)
    bad = np.where(np.arange(LAYER_SIZE) == 7, np.float32(-1), healthy)
    peaks = [peak_megabytes(partial(_report, module, array)) for array in (bad, healthy)]
    work = f"Peak memory of {LAYERS} layers of 4 MB with a harmless NaN each"
    return summarise(work, PEER, [(peaks[0], peaks[1])], target=1.5, unit="MB")


def _loops() -> Iterator[Result]:
    for guarded, fate in ((True, "drops"), (False, "adds up")):
        bad, healthy = (partial(_report, loop(guarded=guarded), np.array(x, np.float32)) for x in (-1, 2))
        work = f"A loop of {STEPS:,} steps that makes and {fate} a NaN at each"
        yield compare(work, PEER, bad, healthy, target=3, rounds=3, warm_up=False)


def results() -> Iterator[Result]:
    yield from _diverged_checkpoints()
    yield _harmless_nans()
    yield from _loops()
