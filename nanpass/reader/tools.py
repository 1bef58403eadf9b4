"""The installed copies of real MLIR, each of which turns a file into generic form."""

import importlib.util
import shutil
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nanpass.child_process import ChildCrashed, ChildProcess

STABLEHLO_DIALECTS = frozenset({"stablehlo", "chlo", "vhlo", "mhlo", "sdy"})
_TORCH_DIALECTS = frozenset({"torch", "tm_tensor"})
_IREE_DIALECTS = frozenset({"util", "hal", "flow", "stream", "iree_tensor_ext", "iree_linalg_ext"})
EXPORTED_DIALECTS = STABLEHLO_DIALECTS | _TORCH_DIALECTS | {"tosa", "linalg"}


class Refusal(Exception):
    """A tool did not take the file. The message is its own."""


class Tool(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def lacks(self) -> frozenset[str]:
        """The dialects of exported files that it does not know."""

    def is_installed(self) -> bool: ...

    def to_generic(self, data: bytes, *, outline: bool = False) -> bytes:
        """Generic form with locations. An outline has each location in place, and no large constant."""


def _in_package(dotted_name: str) -> Path | None:
    """A package's file or folder, found without importing the package."""
    top, *rest = dotted_name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    paths = (Path(folder, *rest) for folder in (spec and spec.submodule_search_locations) or ())
    return next((path for path in paths if path.exists()), None)


@dataclass(frozen=True)
class OptTool:
    """An `mlir-opt`, on PATH or in a package."""

    name: str
    lacks: frozenset[str] = STABLEHLO_DIALECTS | _TORCH_DIALECTS | {"test"}  # its `test` is not xDSL's
    package: str | None = None

    def _path(self) -> str | None:
        folder = self.package and _in_package(self.package)
        return None if self.package and not folder else shutil.which(self.name, path=folder or None)

    def is_installed(self) -> bool:
        return self._path() is not None

    def to_generic(self, data: bytes, *, outline: bool = False, passes: Collection[str] = ()) -> bytes:
        flags = [*passes, "--allow-unregistered-dialect", "--mlir-print-op-generic", "--mlir-print-debuginfo"]
        if outline:
            flags += ["--mlir-print-local-scope", "--mlir-elide-elementsattrs-if-larger=0"]
        try:
            done = subprocess.run([self._path() or self.name, *flags], input=data, capture_output=True)
        except OSError as error:
            raise Refusal(f"cannot run {self.name}: {error.strerror}") from None
        if done.returncode != 0:
            raise Refusal(done.stderr.decode(errors="replace") if done.returncode == 1 else "")
        return done.stdout


class Bindings:
    """A package's Python bindings, in a process that starts on first use and serves every later file."""

    def __init__(
        self, name: str, package: str, lacks: Collection[str], server: str = "nanpass.mlir_bindings"
    ) -> None:
        self.name, self.package, self.lacks = name, package, frozenset(lacks)
        self._child = ChildProcess(server)

    def is_installed(self) -> bool:
        return _in_package(self.package) is not None

    def to_generic(self, data: bytes, *, outline: bool = False) -> bytes:
        try:
            succeeded, answer = self._child.call(self.package, data, outline)
        except (ChildCrashed, OSError):
            raise Refusal("") from None
        if not succeeded:
            raise Refusal(answer)
        assert isinstance(answer, bytes)
        return answer


JAXLIB = Bindings(
    "jaxlib", "jaxlib.mlir", {"linalg", "affine", "complex", "bufferization", "tosa", *_TORCH_DIALECTS}
)
IREE = Bindings("IREE", "iree.compiler", {"sdy", "mhlo", "tosa"})  # it has only a part of TOSA
# torch-mlir's program has the dialects that its exports use; its bindings have all of upstream's.
TORCH_MLIR_OPT = OptTool(
    "torch-mlir-opt",
    frozenset({"sdy", "mhlo", "vhlo", "vector", "bufferization", "llvm"}),
    "torch_mlir._mlir_libs",
)
TORCH_MLIR = Bindings("torch-mlir", "torch_mlir", STABLEHLO_DIALECTS | {"tm_tensor"})
TRITON = Bindings("Triton", "triton._C", (), "nanpass.triton_bindings")
MLIR_OPT_22, MLIR_OPT = OptTool("mlir-opt-22"), OptTool("mlir-opt")


def installed_tools(dialects: Collection[str], *, from_torch: bool = False) -> list[Tool]:
    """The one most likely to know the file comes first: its exporter's own, or else the quickest to start."""
    order: list[Tool] = [MLIR_OPT_22, TORCH_MLIR, IREE, MLIR_OPT, JAXLIB]
    if STABLEHLO_DIALECTS.intersection(dialects):
        order = [JAXLIB, IREE, TORCH_MLIR_OPT]
    elif (from_torch and "llvm" not in dialects) or _TORCH_DIALECTS.intersection(dialects):
        order = [TORCH_MLIR_OPT, TORCH_MLIR, MLIR_OPT_22, IREE, MLIR_OPT]
    if _IREE_DIALECTS.intersection(dialects):
        order = [IREE, *(tool for tool in order if tool is not IREE)]
    if "tt" in dialects:
        order = [TRITON]
    tools = [tool for tool in order if tool.is_installed()]
    # A tool takes generic ops of a dialect that it lacks on trust, so it must not overrule one that has it.
    return [tool for tool in tools if tool.lacks.isdisjoint(dialects)] or tools


def last_resorts(dialects: Collection[str], tried: Collection[Tool]) -> list[Tool]:
    """For a file that those could not parse. IREE's own ops may stand beside the part of TOSA that it has."""
    is_worth_trying = IREE not in tried and IREE.lacks.intersection(dialects) == {"tosa"}
    return [IREE] if is_worth_trying and IREE.is_installed() else []


def no_tool_knows(dialects: Collection[str]) -> bool:
    """Installed or not."""
    return all(tool.lacks.intersection(dialects) for tool in (JAXLIB, IREE, TORCH_MLIR_OPT, TORCH_MLIR))


def advice(dialects: Collection[str]) -> str:
    """What to install to read these dialects."""
    if "tt" in dialects:
        return "pip install 'nanpass[triton]', which needs Linux"
    extra = (
        "jax"
        if {"sdy", "mhlo"} & {*dialects}
        else "torch-mlir"
        if {"tosa", *_TORCH_DIALECTS} & {*dialects}
        else "mlir"
    )
    return f"pip install 'nanpass[{extra}]'"
