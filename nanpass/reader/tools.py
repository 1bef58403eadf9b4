"""The installed copies of real MLIR, each of which turns a file into generic form."""

import atexit
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

STABLEHLO_DIALECTS = frozenset({"stablehlo", "chlo", "vhlo", "mhlo", "sdy"})


class Refusal(Exception):
    """A tool did not take the file. The message is its own."""


class Tool(Protocol):
    @property
    def name(self) -> str: ...

    def to_generic(self, data: bytes, *, outline: bool = False) -> bytes:
        """Generic form with locations. An outline has each location in place, and no large constant."""


@dataclass(frozen=True)
class Program:
    """An `mlir-opt`."""

    name: str

    def to_generic(self, data: bytes, *, outline: bool = False) -> bytes:
        flags = ["--allow-unregistered-dialect", "--mlir-print-op-generic", "--mlir-print-debuginfo"]
        if outline:
            flags += ["--mlir-print-local-scope", "--mlir-elide-elementsattrs-if-larger=0"]
        done = subprocess.run([self.name, *flags], input=data, capture_output=True)
        if done.returncode != 0:
            raise Refusal(done.stderr.decode(errors="replace") if done.returncode == 1 else "")
        return done.stdout


class Bindings:
    """A package's Python bindings, in a process that starts on first use and serves every later file."""

    def __init__(self, name: str, package: str) -> None:
        self.name, self.package = name, package
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def is_installed(self) -> bool:
        """Looks for the package without importing it."""
        top, *rest = self.package.split(".")
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return False
        folders = (spec.submodule_search_locations or ()) if spec else ()
        return any(Path(folder, *rest).is_dir() for folder in folders)

    def to_generic(self, data: bytes, *, outline: bool = False) -> bytes:
        with self._lock:
            try:
                succeeded, answer = self._ask(data, outline)
            except BaseException as error:
                self.stop()
                if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                    raise Refusal("") from None
                raise
        if not succeeded:
            raise Refusal(answer)
        assert isinstance(answer, bytes)
        return answer

    def _ask(self, *request: object) -> tuple[bool, bytes | str]:
        messages = [request]
        if self._process is None or self._process.poll() is not None:
            self.stop()
            command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            atexit.register(self.stop)
            messages.insert(0, (sys.path, self.package))
        assert self._process.stdin and self._process.stdout
        for message in messages:
            pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        answer: tuple[bool, bytes | str] = pickle.load(self._process.stdout)
        return answer

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            atexit.unregister(self.stop)
            with suppress(OSError), process:
                process.kill()


JAXLIB = Bindings("jaxlib", "jaxlib.mlir")
TORCH_MLIR = Bindings("torch-mlir", "torch_mlir")
IREE = Bindings("IREE", "iree.compiler")


def installed_tools(dialects: Collection[str]) -> Iterator[Tool]:
    """Those that may know the dialects, the likely exporter's own first."""
    if STABLEHLO_DIALECTS.intersection(dialects):
        yield from (tool for tool in (JAXLIB, IREE, TORCH_MLIR) if tool.is_installed())
        return
    if TORCH_MLIR.is_installed():
        yield TORCH_MLIR
    if path := shutil.which("mlir-opt-22") or shutil.which("mlir-opt"):
        yield Program(path)
    yield from (tool for tool in (IREE, JAXLIB) if tool.is_installed())
