"""`nanpass-opt` with checks and guards on long programs, and both commands' start-up, beside `xdsl-opt`."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Result, summarise
from benchmarks.processes import cost, script

PASSES = "nanpass-guard-casts,nanpass-insert-checks"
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
    """One function with a chain of ops, a tenth of them casts to an integer."""
    lines = ["func.func @main(%x: f32) -> f32 {"]
    for index in range(ops):
        lines.append(
            f"  %{index} = " + _STEPS[index % len(_STEPS)].format(f"%{index - 1}" if index else "%x")
        )
    return "\n".join([*lines, f"  return %{ops - 1} : f32", "}", ""])


def results() -> Iterator[Result]:
    with TemporaryDirectory() as folder:
        source, checked = Path(folder, "in.mlir"), Path(folder, "checked.mlir")
        peer = [script("xdsl-opt"), "--allow-unregistered-dialect", checked, "-o", Path(folder, "peer.mlir")]
        ours = {}
        for ops in (10_000, 100_000):
            source.write_text(program(ops))
            command = [script("nanpass-opt"), source, "-p", PASSES, "-o", checked]
            pairs = [(cost(command), cost(peer)) for _ in range(3)]
            ours[ops] = [own for own, _ in pairs]
            times = [(own.seconds, theirs.seconds) for own, theirs in pairs]
            work = f"`nanpass-opt` with checks and guards, {ops:,} ops"
            yield summarise(work, "`xdsl-opt` on its output", times, target=1.5)
        for what, field, unit in (("time", 0, "s"), ("memory", 1, "MB")):
            growth = [(large[field], small[field]) for large, small in zip(ours[100_000], ours[10_000])]
            yield summarise(f"`nanpass-opt`, 100,000 ops: {what}", "10,000 ops", growth, target=12, unit=unit)

        source.write_text(program(10))
        for name, flags in (
            ("nanpass-opt", ["-p", PASSES]),
            ("nanpass-run", ["--random-inputs", "0", "--fail-on", "never"]),
        ):
            commands = [script(name), source, *flags], [script("xdsl-opt"), source]
            times = [(cost(commands[0]).seconds, cost(commands[1]).seconds) for _ in range(11)]
            yield summarise(f"Start-up of `{name}` on a small file", "`xdsl-opt`", times, target=1.2)
