"""Runs upstream MLIR with `mlir-runner`, once stock passes have taken it down to the `llvm` dialect.

It compiles at -O0, so that LLVM acts on no fast-math flag.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from xdsl.dialects.builtin import FunctionType, ModuleOp, ShapedType, StringAttr, SymbolRefAttr
from xdsl.ir import Operation

from nanpass.backends.jobs import gist
from nanpass.backends.runner_driver import C_FUNCTIONS, NAME, Driver
from nanpass.errors import LimitError, UnsupportedError
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.ops import op_name, walk
from nanpass.limits import Limits
from nanpass.reader import parse, to_text
from nanpass.scalars.elements import Array

DIALECTS = frozenset(
    [
        "affine",
        "arith",
        "bufferization",
        "builtin",
        "cf",
        "complex",
        "func",
        "index",
        "linalg",
        "llvm",
        "math",
        "memref",
        "scf",
        "tensor",
        "ub",
        "vector",
    ]
)
_TO_BUFFERS = (
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops",
)
_TO_PARALLEL = ("--scf-forall-to-parallel", "--lower-affine")
_TO_LLVM = (
    "--bufferization-lower-deallocations",
    "--convert-bufferization-to-memref",
    "--convert-linalg-to-loops",
    "--lower-vector-mask",
    "--lower-vector-multi-reduction",
    "--convert-vector-to-scf",
    "--expand-realloc",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-complex-to-standard",
    "--convert-vector-to-llvm",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--arith-expand",
)
_LAST = ("--convert-to-llvm", "--reconcile-unrealized-casts")
_BARE_POINTERS = "--convert-func-to-llvm=use-bare-ptr-memref-call-conv"
_PARALLEL = ("scf.parallel", "scf.forall", "affine.parallel")

_FUNCTION = re.compile(r'(?m)^  llvm\.func (?:\w+ )*@("(?:[^"\\]|\\.)*"|[\w$.-]+)\((.*)$')
# A program may compute, allocate, print and abort. Any other function could act on the user's machine.
_HARMLESS = re.compile(
    r"malloc|aligned_alloc|free|abort|puts|putchar|fflush|memrefCopy|(_mlir_ciface_)?print(Memref\w+|[A-Z]\w+)"
    r"|c?(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|rsqrt|cbrt|erfc?|fabs|abs|arg|conj|fma|fmod"
    r"|floor|ceil|trunc|round|roundeven)f?|_mlir_apfloat_\w+"
)
_STEPS_A_SECOND = 30_000
_OWN_BYTES = 2 << 30
# The arguments are the seconds, the KiB of memory, and the blocks of output.
_LIMITED = 'ulimit -c 0; ulimit -t "$1"; ulimit -v "$2"; ulimit -f "$3"; shift 3; exec "$@"'


class Compiled(NamedTuple):
    results: Sequence[Array] = ()
    left: dict[int, Array] = {}
    """What each memref argument holds at the end."""
    printed: str = ""
    crash: str | None = None


def is_installed() -> bool:
    return _tools() is not None


def can_lower(module: Operation) -> bool:
    return is_installed() and all(op_name(op).partition(".")[0] in DIALECTS for op in walk(module))


def needs_lowering(module: Operation) -> bool:
    return any(not op_name(op).startswith(("llvm.", "builtin.module")) for op in walk(module))


@cache
def _tools() -> tuple[str, str] | None:
    """`mlir-opt` and `mlir-runner`, of one version."""
    for suffix in ("-22", "") if os.name == "posix" else ():
        if (opt := shutil.which(f"mlir-opt{suffix}")) and (runner := shutil.which(f"mlir-runner{suffix}")):
            return opt, runner
    return None


def run(
    module: ModuleOp, entry: str, type_: FunctionType, arrays: Sequence[Array], limits: Limits
) -> Compiled:
    """`type_` is that of the entry before it was lowered."""
    program, driver = _lowered(module, limits), Driver(type_, arrays)
    functions = {name.strip('"'): rest for name, rest in _FUNCTION.findall(program)}
    _refuse_harm(program, functions)
    if entry not in functions or not functions.keys().isdisjoint((NAME, *C_FUNCTIONS)):
        raise UnsupportedError(f"no driver can call @{entry} in this module")
    takes_memory = any(isinstance(each, ShapedType) and "vector" not in each.name for each in type_.inputs)
    is_bare = takes_memory and functions[entry].count("%arg") == len(type_.inputs)
    with TemporaryDirectory(prefix="nanpass-") as name, open(Path(name, "output"), "w+b") as output:
        text = driver.text(str(SymbolRefAttr(StringAttr(entry))), output.fileno(), has_bare_pointers=is_bare)
        own = _opt(
            text, *_TO_LLVM, *[_BARE_POINTERS] * is_bare, *_LAST, "--mlir-print-local-scope"
        ).splitlines()[1:]
        new = [it for it in own if not ((found := _FUNCTION.match(it)) and found[1].strip('"') in functions)]
        start, rest = re.split(r"(?m)(?<=\{)$", program, maxsplit=1)
        Path(name, "program").write_text("\n".join([start, *new[: new.index("}")], rest]), encoding="utf-8")
        Path(name, "input").write_bytes(driver.input)
        status, printed, complaint = _execute(Path(name), output.fileno(), limits)
        output.seek(0)
        data = output.read()
    if not data:
        raise UnsupportedError(f"mlir-runner cannot compile it: {_without_place(complaint)}")
    if status:
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        return Compiled(printed=printed, crash=f"the compiled code crashes ({how})")
    try:
        return Compiled(*driver.outputs(data), printed)
    except (ValueError, OverflowError):
        return Compiled(printed=printed, crash="the compiled code gives a result whose sizes make no sense")


def _lowered(module: ModuleOp, limits: Limits) -> str:
    text, names = to_text(module, generic=True, locations=False), set(map(op_name, walk(module)))
    if "tensor<" in text and needs_lowering(module):
        text = _opt(text, *_TO_BUFFERS)
    if not names.isdisjoint(_PARALLEL):
        parallel = parse(_opt(text, *_TO_PARALLEL), limits=limits)
        for loop in [op for op in walk(parallel) if op_name(op) == "scf.parallel"]:
            _reverse(loop)
        text = to_text(parallel, generic=True, locations=False)
    return _opt(text, *_TO_LLVM, *_LAST)


def _reverse(loop: Operation) -> None:
    """Iterations that depend on each other then give other results than the loop that they came from."""
    block = loop.regions[0].block
    assert block.first_op is not None
    arith, rank = ArithBuilder(OpBuilder.before(block.first_op)), len(block.args)
    for axis, counter in enumerate(block.args):
        start, end, step = loop.operands[axis : 3 * rank : rank]
        uses = list(counter.uses)
        steps = arith.apply(
            "arith.divsi", arith.apply("arith.subi", arith.apply("arith.subi", end, start), 1), step
        )
        last = arith.apply("arith.addi", start, arith.apply("arith.muli", steps, step))
        mirrored = arith.apply("arith.subi", last, arith.apply("arith.subi", counter, start))
        for use in uses:
            use.operation.operands[use.index] = mirrored


def _refuse_harm(program: str, functions: dict[str, str]) -> None:
    if "llvm.inline_asm" in program or "llvm.module_asm" in program:
        raise UnsupportedError("it holds assembly code, which nanpass does not run")
    for name, rest in functions.items():
        if not rest.endswith("{") and not _HARMLESS.fullmatch(name):
            raise UnsupportedError(f"the function @{name} has no body in this module")


def _seconds(limits: Limits) -> int:
    return max(limits.max_loop_steps // _STEPS_A_SECOND, 1)


def _opt(text: str, *flags: str) -> str:
    tools = _tools()
    assert tools is not None
    done = subprocess.run(
        [tools[0], *flags], input=text, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise UnsupportedError(f"mlir-opt cannot lower it: {_without_place(done.stderr)}")
    return done.stdout


def _without_place(complaint: str) -> str:
    return re.sub(r"^(loc\(.*?\)|\S+:\d+:\d+): (error: )?", "", gist(complaint)) or "it crashes"


def _peak_bytes() -> int:
    """The most memory that this process or one child has held. A child inherits its parent's figure."""
    import resource  # Windows has none

    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak * (1 if sys.platform == "darwin" else 1024)


def _execute(folder: Path, descriptor: int, limits: Limits) -> tuple[int, str, str]:
    """The exit status, and what went to standard output and to standard error."""
    tools, seconds, size = _tools(), _seconds(limits), limits.max_tensor_bytes
    assert tools is not None
    home = Path(tools[1]).resolve().parent.parent / "lib"
    names = ("c_runner_utils", "runner_utils", "apfloat_wrappers")
    libraries = [str(path) for name in names for path in sorted(home.glob(f"libmlir_{name}.*"))[:1]]
    command = [tools[1], str(folder / "program"), "-O0", "-e", NAME, "-entry-point-result=void"]
    command += [f"-shared-libs={path}" for path in libraries]
    # glibc then fills fresh and freed memory with a pattern, so that reading either shows in the results.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"}
    environment["LLVM_DISABLE_SYMBOLIZATION"] = "1"  # a crash would else take seconds
    memory = min(
        size + _OWN_BYTES, max(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2, _OWN_BYTES)
    )
    before = _peak_bytes()
    bounds = map(str, (seconds + 1, memory >> 10, max(size >> 9, 1 << 11)))
    with open(folder / "input", "rb") as given, open(folder / "printed", "w+b") as printed:
        try:
            done = subprocess.run(
                ["/bin/sh", "-c", _LIMITED, "sh", *bounds, *command],
                stdin=given,
                stdout=printed,
                stderr=subprocess.PIPE,
                pass_fds=[descriptor],
                env=environment,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            what = (
                f"the compiled code runs for over {seconds} s, which counts as {_STEPS_A_SECOND:,} steps each"
            )
            raise limits.exceeded("max_loop_steps", what) from None
        if done.returncode == -signal.SIGXFSZ:
            raise limits.exceeded("max_tensor_bytes", "the compiled code writes too much")
        if done.returncode and _peak_bytes() > max(before, memory // 2):
            raise LimitError(f"the compiled code has used up the {memory >> 20:,} MiB that it may have")
        printed.seek(0)
        return done.returncode, printed.read().decode(errors="replace"), done.stderr.decode(errors="replace")
