"""What only a real process shows: signals, pipes, terminals, and limits under a cap on memory and time."""

import os
import pty
import signal
import subprocess
import sys

import pytest

CAPPED = """
import resource, signal, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from nanpass.cli.run import main
sys.exit(main())
"""
COMMAND = [sys.executable, "-c", CAPPED]
ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1", "TERM": "xterm"}

NAN = """func.func @main() -> f32 {
  %zero = arith.constant 0.0 : f32
  %0 = arith.divf %zero, %zero : f32 loc("größe.py":1:1)
  return %0 : f32
}"""
ENDLESS = """func.func @main() {
  %true = arith.constant true
  scf.while : () -> () { scf.condition(%true) } do { scf.yield }
  return
}"""
JUMPING = "func.func @main() {\n  cf.br ^again\n^again:\n  cf.br ^again\n}"
RECURSIVE = "func.func @main() {\n  func.call @main() : () -> ()\n  return\n}"
SPLAT = """func.func @main() -> T {
  %0 = arith.constant dense<1.0> : T
  %1 = arith.addf %0, %0 : T
  return %1 : T
}""".replace("T", "tensor<1000000x1000000xf32>")
DYNAMIC = """func.func @main() -> T {
  %size = arith.constant 1000000000000 : index
  %0 = OP(%size) : T
  return %0 : T
}"""
CUBED = """func.func @main() {
  affine.for %i = 0 to 900 { affine.for %j = 0 to 900 { affine.for %k = 0 to 900 { } } }
  return
}"""
ARGUMENT = "func.func @main(%x: tensor<1000000x1000000xf32>) { return }"


def nested(depth):
    body = "scf.if %true {" * depth + "}" * depth
    return f"func.func @main() {{\n%true = arith.constant true\n{body}\nreturn\n}}"


def calls(depth, times):
    """Each function calls the next so many times."""
    bodies = [f"func.call @f{level + 1}() : () -> ()\n" * times for level in range(depth)]
    functions = [f"func.func private @f{i}() {{\n{body}return\n}}\n" for i, body in enumerate([*bodies, ""])]
    return "".join(functions).replace("private @f0", "@main")


def run(model, *flags, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": ENVIRONMENT} | options
    return subprocess.run([*COMMAND, *flags], input=model.encode(), **options)


@pytest.mark.parametrize(
    ("model", "flags", "phrase"),
    [
        (SPLAT, [], "--max-tensor-bytes"),
        (ARGUMENT, ["--random-inputs", "0"], "--max-tensor-bytes"),
        (DYNAMIC.replace("OP", "tensor.empty").replace("T", "tensor<?xf32>"), [], "--max-tensor-bytes"),
        (DYNAMIC.replace("OP", "memref.alloc").replace("T", "memref<?xf32>"), [], "--max-tensor-bytes"),
        (ENDLESS, ["--max-loop-steps", "1000"], "--max-loop-steps"),
        (JUMPING, ["--max-loop-steps", "1000"], "--max-loop-steps"),
        (CUBED, ["--max-loop-steps", "1000"], "--max-loop-steps"),
        (calls(50, times=2), ["--max-loop-steps", "1000"], "--max-loop-steps"),
        (RECURSIVE, [], "--max-call-depth"),
        (RECURSIVE, ["--max-call-depth", "1M"], "deeply"),
        (nested(20_000), [], "--max-region-depth"),
        (nested(20_000), ["--max-region-depth", "1M"], "error"),
    ],
    ids=lambda value: "" if isinstance(value, list) or "\n" in value or " " in value else value,
)
def test_a_limit_is_refused_within_the_cap(model, flags, phrase):
    done = run(model, *flags)
    assert done.returncode == 2 and phrase.encode() in done.stderr and done.stderr.count(b"error:") == 1, done


def test_the_depths_can_be_raised(nanpass_run):
    assert nanpass_run("--max-region-depth", "300", model=nested(290)).status == 0
    assert nanpass_run("--max-call-depth", "500", model=calls(490, times=1)).status == 0


def test_a_closed_pipe_ends_quietly_and_the_files_are_written(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(NAN, "--json", tmp_path / "report.json", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"") and (tmp_path / "report.json").exists()


def test_an_ascii_terminal_gets_the_report():
    done = run(NAN, "-", env=ENVIRONMENT | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (1, b"") and b"arith.divf" in done.stdout


@pytest.mark.parametrize("signal_", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_terminal_shows_progress_and_a_signal_ends_quietly(tmp_path, signal_):
    (tmp_path / "model.mlir").write_text(
        ENDLESS.replace("scf.yield", "%0 = arith.constant 1.0 : f32\nscf.yield")
    )
    screen, terminal = pty.openpty()
    words = [*COMMAND, "model.mlir", "--max-loop-steps", "20M", "--outputs", "out.npz"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=terminal, stderr=terminal, env=ENVIRONMENT) as process:
        os.close(terminal)
        shown = b""
        while b" ops, " not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal_)
    assert process.returncode == 128 + signal_
    assert os.read(screen, 100_000).endswith(b"\r\x1b[K") and os.listdir(tmp_path) == ["model.mlir"]
    os.close(screen)
