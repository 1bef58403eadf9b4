"""A run, and the folder that keeps one. docs/training.md gives the format."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from nanpass.errors import InputError
from nanpass.files import whole_files
from nanpass.history.document import from_document, to_document
from nanpass.history.series import History
from nanpass.interpreter.array_files import open_arrays, write_arrays
from nanpass.interpreter.callbacks import Answer, Callbacks
from nanpass.interpreter.jumps import Jump, Jumps, LoopName, Visit
from nanpass.interpreter.run import Run
from nanpass.limits import Limits
from nanpass.reader import write_text
from nanpass.scalars.elements import Array

FORMAT, VERSION = "nanpass-step", 1
MANIFEST, PROGRAM, INPUTS = "step.json", "program.mlir", "inputs.npz"
_ANSWERS, _STATES, _HISTORY, _REPORT = "callbacks.npz", "loops.npz", "history.json", "report.txt"
FILES = (PROGRAM, INPUTS, _ANSWERS, _STATES, _HISTORY, _REPORT, MANIFEST)


@dataclass(frozen=True, kw_only=True)
class SavedStep:
    """The options in a saved step. It has no say in the limits, or in which source files are read."""

    entry: str | None
    flush_subnormals: bool
    allow: tuple[str, ...]
    backend: str
    callbacks: Callbacks
    jumps: Jumps
    history: History | None


def write_step(folder: Path, run: Run, report: str) -> None:
    """Replaces an earlier step, and no other file. The manifest comes last, so half a step never opens."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [name for name in FILES if os.path.lexists(folder / name)]
        if taken and not _is_step(folder):
            raise InputError(f"cannot save a step in {folder}: it would replace {taken[0]}")
        with whole_files(folder, FILES) as scratch:
            _write_files(scratch, run, report)
    except OSError as error:
        raise InputError(f"cannot save a step in {folder}: {error.strerror}") from None


def _write_files(folder: Path, run: Run, report: str) -> None:
    with open(folder / PROGRAM, "w", encoding="utf-8") as text:
        write_text(run.module, text, generic=True)
    with open(folder / INPUTS, "wb") as stream:
        write_arrays(stream, "arg", run.arrays)
    if answers := run.callbacks.answers:
        with open(folder / _ANSWERS, "wb") as stream:
            write_arrays(stream, "out", [array for answer in answers for array in answer.results])
    if states := [array for jumps in run.jumps.values() for jump in jumps for array in jump.state.values()]:
        with open(folder / _STATES, "wb") as stream:
            write_arrays(stream, "out", states)
    if run.history is not None:
        (folder / _HISTORY).write_text(json.dumps(to_document(run.history)) + "\n", "utf-8")
    (folder / _REPORT).write_text(report + "\n", "utf-8", "backslashreplace")
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "entry": run.entry,
        "flush_subnormals": bool(run.flush_subnormals),
        "allow": list(dict.fromkeys(run.allow)),
        "backend": run.backend,
        "history": run.history is not None,
        "callbacks": [
            {"index": index, "results": len(arrays), "error": error} for index, arrays, error in answers
        ],
        "loops": [
            {
                **visit.loop._asdict(),
                "around": visit.around,
                "turn": visit.turn,
                "jumps": [
                    {"start": it.start, "end": it.end, "values": list(it.state), "spreading": it.spreading}
                    for it in jumps
                ],
            }
            for visit, jumps in run.jumps.items()
        ],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")


def _is_step(folder: Path) -> bool:
    try:
        _manifest(folder)
    except InputError:
        return False
    return True


def _manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except FileNotFoundError:
        inner = sorted(str(each.parent) for each in folder.glob(f"*/{MANIFEST}"))
        hint = f"; give one of the steps in it, such as {inner[0]}" if inner else ""
        raise InputError(f"{folder} is a folder, and no saved step: it has no {MANIFEST}{hint}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error})") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{path} does not describe a step that nanpass saved")
    return manifest


def read_step(folder: Path, limits: Limits) -> SavedStep:
    """Fields that it does not know are passed over."""
    manifest = _manifest(folder)
    if manifest.get("version") != VERSION:
        raise InputError(
            f"{folder} is a saved step of version {manifest.get('version')}, and this release reads only "
            f"version {VERSION}; upgrade nanpass"
        )
    match manifest:
        case {
            "entry": str() | None as entry,
            "flush_subnormals": bool(flushes),
            "allow": list(allow),
            "backend": "numpy" | "xla" | "iree" as backend,
            "callbacks": list(calls),
        } if all(isinstance(pattern, str) for pattern in allow) and all(map(_is_call, calls)):
            callbacks = Callbacks(None, _read_answers(folder / _ANSWERS, calls, limits))
            return SavedStep(
                entry=entry,
                flush_subnormals=flushes,
                allow=tuple(allow),
                backend=backend,
                callbacks=callbacks,
                jumps=_read_jumps(folder, manifest.get("loops", []), limits),
                history=_read_history(folder / _HISTORY) if manifest.get("history") else None,
            )
    raise _damaged(folder)


def _damaged(folder: Path) -> InputError:
    return InputError(f"{folder / MANIFEST} is damaged: a field is missing or has the wrong type")


def _read_history(path: Path) -> History:
    try:
        return from_document(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise InputError(f"{path} is missing, although {MANIFEST} lists it") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error})") from None


def _is_call(item: object) -> bool:
    match item:
        case {"index": int(), "results": int(count), "error": str() | None}:
            return count >= 0
    return False


def _read_answers(path: Path, calls: Sequence[dict[str, Any]], limits: Limits) -> list[Answer]:
    arrays = iter(_read_arrays(path, sum(call["results"] for call in calls), limits))
    return [Answer(call["index"], list(islice(arrays, call["results"])), call["error"]) for call in calls]


def _read_jumps(folder: Path, loops: Any, limits: Limits) -> Jumps:
    if not isinstance(loops, list) or not all(map(_is_loop, loops)):
        raise _damaged(folder)
    count = sum(len(jump["values"]) for loop in loops for jump in loop["jumps"])
    arrays = iter(_read_arrays(folder / _STATES, count, limits))
    return {
        Visit(LoopName(loop["function"], loop["position"]), tuple(loop["around"]), loop["turn"]): [
            Jump(jump["start"], jump["end"], dict(zip(jump["values"], arrays)), tuple(jump["spreading"]))
            for jump in loop["jumps"]
        ]
        for loop in loops
    }


def _is_loop(item: object) -> bool:
    match item:
        case {
            "function": str(),
            "position": int(),
            "around": list(around),
            "turn": int(),
            "jumps": list(jumps),
        }:
            counts: list[object] = [0]
            for jump in jumps:
                if not isinstance(jump, dict) or not all(
                    _are_counts(jump.get(it)) for it in ("values", "spreading")
                ):
                    return False
                counts += jump.get("start"), jump.get("end")
            return _are_counts(around) and _are_counts(counts) and counts == sorted(counts)  # type: ignore[type-var]
    return False


def _are_counts(items: object) -> bool:
    return isinstance(items, list) and all(type(item) is int and item >= 0 for item in items)


def _read_arrays(path: Path, count: int, limits: Limits) -> list[Array]:
    if not count:
        return []
    with ExitStack() as files:
        stored = {array.key: array for array in open_arrays(str(path), files)}
        keys = [f"out{position}" for position in range(len(stored))]
        if set(stored) != set(keys) or len(keys) != count:
            raise InputError(f"{path} does not hold the arrays that {MANIFEST} lists")
        for array in stored.values():
            limits.check_size(array.shape, array.dtype.itemsize)
        return [stored[key].read() for key in keys]
