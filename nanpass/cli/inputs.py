"""Matches the arrays of `--inputs` to the entry's arguments."""

import argparse
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from xdsl.ir import Operation

from nanpass.errors import InputError, LimitError
from nanpass.interpreter.array_files import StoredArray, open_arrays
from nanpass.interpreter.entry import fit_arrays
from nanpass.interpreter.parameters import Parameters
from nanpass.limits import Limits
from nanpass.scalars.elements import Array
from nanpass.suggestions import did_you_mean

_NUMBERED = re.compile(r"%?(?:arg|arr_|out)([0-9]{1,9})")

Notify = Callable[[str], None]


def inputs_from(entry: Operation, options: argparse.Namespace, limits: Limits, note: Notify) -> list[Array]:
    if options.random_inputs is None:
        return read_inputs(options.inputs, entry, limits, note)
    from nanpass.cli.random_inputs import random_inputs

    return random_inputs(entry, options.random_inputs, limits)


def read_inputs(paths: Sequence[str], entry: Operation, limits: Limits, notify: Notify) -> list[Array]:
    """No data is read until every header fits the signature and the limits."""
    parameters = Parameters(entry)
    if parameters.all and not paths:
        raise parameters.miscount("got none; give --inputs FILE or --random-inputs SEED")
    with ExitStack() as files:
        stored = [array for path in _in_number_order(paths, notify) for array in open_arrays(path, files)]
        if any(array.key is not None for array in stored):
            if len(paths) > 1:
                raise InputError("--inputs takes one .npz file, or one .npy file an argument")
            stored = _by_key({str(array.key): array for array in stored}, parameters, notify)
        parameters.check_count(len(stored))
        for parameter, array in zip(parameters.all, stored):
            parameters.check_shape(parameter, array.shape)
            try:
                limits.check_size(array.shape, max(array.dtype.itemsize, parameter.dtype.itemsize))
            except LimitError as error:
                raise LimitError(f"{array.source}: {error}") from None
        return fit_arrays(entry, [array.read() for array in stored], notify)


def _number(key: str) -> int | None:
    match = _NUMBERED.fullmatch(key)
    return int(match[1]) if match else None


def _in_number_order(paths: Sequence[str], notify: Notify) -> Sequence[str]:
    """A shell expands `arg*.npy` with arg10 before arg2."""
    numbered = {_number(Path(path).stem): path for path in paths}
    if len(paths) <= 10 or set(numbered) != set(range(len(paths))):
        return paths
    ordered = [numbered[position] for position in range(len(paths))]
    if ordered != list(paths):
        notify("the input files are taken in the order of their numbers")
    return ordered


def _by_key(stored: dict[str, StoredArray], parameters: Parameters, notify: Notify) -> list[StoredArray]:
    """A key is an argument's position (`arg0`, `arr_0`, `out0`) or its name."""
    count = len(parameters.all)
    numbered = {_number(key): key for key in stored}
    if len(stored) == count and set(numbered) == set(range(count)):
        return [stored[numbered[position]] for position in range(count)]
    if len(stored) == count == 1 and parameters.all[0].name is None and None in numbered:
        return list(stored.values())  # torch-mlir keeps no names

    names = [parameter.name for parameter in parameters.all]
    chosen: dict[int, str] = {}
    unknown = []
    for key in stored:
        position = names.index(key) if names.count(key) == 1 else _number(key)
        if position is None:
            unknown.append(key)
        elif position >= count:
            raise parameters.miscount(f"there is a key `{key}` (JAX drops an argument that is not used)")
        elif position in chosen:
            raise parameters.refusal(f"both `{chosen[position]}` and `{key}` are {parameters.all[position]}")
        else:
            chosen[position] = key
    missing = [parameter for parameter in parameters.all if parameter.position not in chosen]
    if missing:
        problem = f"none is given for {missing[0]}"
        if unknown:
            hint = did_you_mean(unknown[0], (p.name or str(p) for p in missing), quote="`")
            problem += f"; the key `{unknown[0]}` names no argument{hint}"
        raise parameters.miscount(problem)
    if unknown:
        notify(f"no argument is called {', '.join(f'`{key}`' for key in unknown)}; ignored")
    return [stored[chosen[position]] for position in range(count)]
