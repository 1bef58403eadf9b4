"""Dumps that are a folder: MLIR's tree of passes, IREE's phases, and XLA's passes."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from nanpass.compare.dump_sections import sections
from nanpass.compare.dump_stages import Dump, Stage
from nanpass.errors import InputError, ReadError
from nanpass.ir.attributes import decoded
from nanpass.limits import Limits
from nanpass.reader.loading import load, read_file

# A count for each op around the pass, and then the pass's own.
_PASS = re.compile(r"((?:\d+_)+).+\.mlir")
_PHASE = re.compile(r"(?P<program>.+)\.(?P<number>\d+)\.(?P<name>[a-z-]+)\.mlir")
_HLO = re.compile(
    r"(?P<program>module_\d+\.[^.]+)\.(?:(?P<first>before_optimizations)|(?P<last>[\w.]*after_optimizations)"
    r"|(?P<number>\d+)\..*?\.after_(?P<name>.+?)(?:\.before_.*)?)\.txt"
)


@dataclass(frozen=True)
class SavedFile:
    stage: Stage
    is_gapless: bool

    def text(self) -> str:
        return _text(str(self.stage.file))

    def read(self, name: str, limits: Limits | None) -> ModuleOp:
        return load(str(self.stage.file), limits=limits)


def is_folder_dump(path: Path) -> bool:
    """XLA writes many programs into one folder, so the start of the files' names may follow it."""
    return path.is_dir() or (not path.exists() and bool(_files(path)))


def read_folder(path: Path, entry: str | None, given: ModuleOp | None) -> Dump:
    files = _files(path)
    if found := _one_program(path, files, _HLO, given):
        found.sort(key=lambda it: (not it[1]["first"], bool(it[1]["last"]), int(it[1]["number"] or 0)))
        names = [None if match["name"] == "pipeline-start" else match["name"] for _, match in found]
        return Dump(str(path), _saved(found, names, is_gapless=False), names[0])
    if found := _one_program(path, files, _PHASE, None):
        found.sort(key=lambda it: int(it[1]["number"]))
        names = [f"the phase {match['name']}" for _, match in found]
        return Dump(str(path), _saved(found, names, is_gapless=True), names[0])
    matches = ((file, _PASS.fullmatch(file.name)) for file in (path.rglob("*") if path.is_dir() else ()))
    order = sorted((tuple(map(int, it[1].split("_")[:-1])), str(file)) for file, it in matches if it)
    if parts := [part for _, file in order for part in sections(_text(file), file)]:
        return Dump.of(str(path), parts, entry, given)
    raise InputError(
        f"{path} holds nothing that --mlir-print-ir-tree-dir, "
        "--dump-compilation-phases-to or --xla_dump_to writes"
    )


def _files(path: Path) -> list[Path]:
    try:
        # XLA may also make a folder of the name with which its files begin.
        starting = (it for it in path.parent.iterdir() if it.name.startswith(f"{path.name}."))
        found = sorted(it for it in starting if _HLO.fullmatch(it.name) or _PHASE.fullmatch(it.name))
        is_prefix = bool(found) and (_HLO.fullmatch(found[0].name) or not path.is_dir())
        return found if is_prefix else sorted(path.iterdir())
    except OSError:
        return []


def _one_program(
    path: Path, files: list[Path], pattern: re.Pattern[str], given: ModuleOp | None
) -> list[tuple[Path, re.Match[str]]]:
    programs = defaultdict(list)
    for file in files:
        if match := pattern.fullmatch(file.name):
            programs[match["program"]].append((file, match))
    name = None if given is None else decoded(given, "sym_name", None)
    chosen = [it for it in programs if it.partition(".")[2] == name] or list(programs)
    if len(chosen) > 1:
        folder = files[0].parent
        listed = ", ".join(str(folder / it) for it in chosen[-8:])
        raise InputError(f"{path} holds {len(chosen):,} programs; give one of them, such as {listed}")
    return programs[chosen[0]] if chosen else []


def _saved(
    found: list[tuple[Path, re.Match[str]]], names: list[str | None], *, is_gapless: bool
) -> list[SavedFile]:
    return [
        SavedFile(Stage(number=number, name=name, line=1, function=None, file=str(file)), is_gapless)
        for number, ((file, _), name) in enumerate(zip(found, names), 1)
    ]


def _text(file: str) -> str:
    text, _ = read_file(file)
    if not isinstance(text, str):
        raise ReadError(f"{file} is bytecode, where a dump has text")
    return text
