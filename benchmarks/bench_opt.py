"""`nanpass-opt` on long programs, and both commands' start-up, beside `xdsl-opt`."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Result, summarise
from benchmarks.processes import cost, script

PASSES = "nanpass-guard-casts,nanpass-insert-checks"
LOWERING = f"{PASSES},nanpass-lower"
_ROUND_TRIP = "`xdsl-opt` reading and printing it"
_STEPS = (
    "arith.mulf {0}, %x : f32",
    "arith.addf {0}, %x : f32",
    "math.exp {0} : f32",
    "arith.divf %x, {0} : f32",
    "math.tanh {0} : f32",
    "arith.subf {0}, %x : f32",
    "arith.maximumf {0}, %x : f32",
    "math.sqrt {0} : f32",
    "arith.fptosi {0} : f32 to i32",
    "arith.sitofp {0} : i32 to f32",
)


def program(ops: int) -> str:
    """One function with a chain of ops on scalars, a tenth of them casts to an integer."""
    return _chain(ops, _STEPS, "f32")


def tensor_program(ops: int) -> str:
    """Without the casts, which xDSL cannot read on tensors."""
    type_ = "tensor<4x8xf32>"
    return _chain(ops, [step.replace("f32", type_) for step in _STEPS if "i32" not in step], type_)


def _chain(ops: int, steps: Sequence[str], type_: str) -> str:
    lines = [f"func.func @main(%x: {type_}) -> {type_} {{"]
    for index in range(ops):
        lines.append(f"  %{index} = " + steps[index % len(steps)].format(f"%{index - 1}" if index else "%x"))
    return "\n".join([*lines, f"  return %{ops - 1} : {type_}", "}", ""])


def varied_program(ops: int) -> str:
    """Functions of 500 ops that mix types, flags and constants, each op with a location of its own."""
    generator, types = (
        random.Random(0),
        ("f32", "f16", "tensor<8xf32>", "tensor<2x?xbf16>", "tensor<4x8xf64>"),
    )
    lines = [f'#loc{index} = loc("net.py":{index + 1}:{index % 40})' for index in range(ops)]
    for start in range(0, ops, 500):
        values = {type_: [f"%arg{position}"] for position, type_ in enumerate(types)}
        arguments = ", ".join(f"{values[type_][0]}: {type_}" for type_ in types)
        lines.append(f"func.func @layer{start}({arguments}) -> f32 {{")
        for index in range(start, min(start + 500, ops)):
            type_, flags = generator.choice(types), generator.choice(("", "", " fastmath<contract>"))
            first, second = generator.choices(values[type_][-5:], k=2)
            binary = generator.choice(("addf", "subf", "mulf", "divf", "maximumf"))
            unary = generator.choice(("exp", "log", "sqrt", "tanh", "absf"))
            texts = [f"arith.{binary} {first}, {second}{flags}"] * 6 + [f"math.{unary} {first}{flags}"] * 3
            if "tensor" not in type_:
                texts.append(f"arith.constant {generator.random():.6e}")
            lines.append(f"  %v{index} = {generator.choice(texts)} : {type_} loc(#loc{index})")
            values[type_].append(f"%v{index}")
        lines += [f"  return {values['f32'][-1]} : f32", "}"]
    return "\n".join([*lines, ""])


def results() -> Iterator[Result]:
    with TemporaryDirectory() as folder:
        source, output = Path(folder, "in.mlir"), Path(folder, "out.mlir")
        yield from _round_trips(source, output)
        yield from _growth(source, output)
        yield from _start_up(source)


def _round_trips(source: Path, output: Path) -> Iterator[Result]:
    files = {
        "a scalar chain": program,
        "a tensor chain": tensor_program,
        "varied, with locations": varied_program,
    }
    ours, peer = [script("nanpass-opt"), source, "-o", output], [script("xdsl-opt"), source, "-o", output]
    commands = peer, ours, [*ours, "-p", LOWERING]
    for name, make in files.items():
        source.write_text(make(10_000))
        rounds = [[cost(command).seconds for command in commands] for _ in range(5)]
        for column, work, target in (
            (1, "reading and printing", 0.25),
            (2, "with guards, checks and lowering", 0.7),
        ):
            times = [(seconds[column], seconds[0]) for seconds in rounds]
            yield summarise(f"`nanpass-opt` {work}, 10,000 ops: {name}", _ROUND_TRIP, times, target=target)


def _growth(source: Path, checked: Path) -> Iterator[Result]:
    scratch = checked.with_name("scratch.mlir")
    peer = [script("xdsl-opt"), "--allow-unregistered-dialect", checked, "-o", scratch]
    plain = [script("nanpass-opt"), source, "-o", scratch]
    commands = {"reading and printing": plain, "with guards, checks and lowering": [*plain, "-p", LOWERING]}
    costs = {}
    for ops in (10_000, 100_000):
        source.write_text(program(ops))
        command = [script("nanpass-opt"), source, "-p", PASSES, "-o", checked]
        times = [(cost(command).seconds, cost(peer).seconds) for _ in range(3)]
        work = f"`nanpass-opt` with checks and guards, {ops:,} ops"
        yield summarise(work, "`xdsl-opt` on its output", times, target=1.5)
        costs[ops] = {name: [cost(command) for _ in range(3)] for name, command in commands.items()}
    for name in commands:
        for what, field, unit in (("time", 0, "s"), ("memory", 1, "MB")):
            growth = [
                (large[field], small[field])
                for large, small in zip(costs[100_000][name], costs[10_000][name])
            ]
            yield summarise(
                f"`nanpass-opt` {name}, 100,000 ops: {what}", "10,000 ops", growth, target=12, unit=unit
            )


def _start_up(source: Path) -> Iterator[Result]:
    source.write_text(program(10))
    for name, flags in (
        ("nanpass-opt", ["-p", PASSES]),
        ("nanpass-run", ["--random-inputs", "0", "--fail-on", "never"]),
    ):
        commands = [script(name), source, *flags], [script("xdsl-opt"), source]
        times = [(cost(commands[0]).seconds, cost(commands[1]).seconds) for _ in range(11)]
        yield summarise(f"Start-up of `{name}` on a small file", "`xdsl-opt`", times, target=1.2)
