"""Matches the arrays of `--inputs` to the entry's arguments."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from xdsl.ir import Operation

from nanpass.errors import InputError, LimitError
from nanpass.interpreter.array_files import StoredArray, open_arrays
from nanpass.interpreter.parameters import Parameters, fit_arrays
from nanpass.ir.triton.launches import is_kernel_entry
from nanpass.limits import Limits
from nanpass.scalars.elements import FLOATS, Array, DType
from nanpass.suggestions import did_you_mean

_NUMBERED = re.compile(r"%?(?:arg|arr_|out)([0-9]{1,9})")
_MOST_LISTED = 12

Notify = Callable[[str], None]


def inputs_from(entry: Operation, options: argparse.Namespace, limits: Limits, note: Notify) -> list[Array]:
    is_kernel = is_kernel_entry(entry)
    if is_kernel and getattr(options, "grid", ()) is None:
        note("no --grid is given, so one program runs")
    if options.random_inputs is None:
        return read_inputs(options.inputs, entry, limits, note)
    from nanpass.cli.random_inputs import FOR_KERNELS, kernel_inputs, random_inputs

    if is_kernel:
        note(FOR_KERNELS)
        return kernel_inputs(entry, options.random_inputs)
    return random_inputs(entry, options.random_inputs, limits)


def read_inputs(paths: Sequence[str], entry: Operation, limits: Limits, notify: Notify) -> list[Array]:
    """No array is made until every shape fits the signature and the limits."""
    parameters = Parameters(entry)
    if parameters.all and not paths:
        raise parameters.miscount("got none; give --inputs FILE or --random-inputs SEED")
    with ExitStack() as files:
        stored: list[StoredArray] = []
        for word in _in_number_order(paths, notify):
            dtype = parameters.all[len(stored)].dtype if len(stored) < len(parameters.all) else FLOATS["f64"]
            stored += _arrays_of(word, dtype, files, notify)
        if any(array.key is not None for array in stored):
            stored = _by_key(_keyed(stored), parameters, notify)
        parameters.check_count(len(stored))
        for parameter, array in zip(parameters.all, stored):
            if array.refusal is not None:
                raise InputError(array.refusal)
            parameters.check_shape(parameter, array.shape)
            try:
                limits.check_size(array.shape, max(array.dtype.itemsize, parameter.dtype.itemsize))
            except LimitError as error:
                raise LimitError(f"{array.source}: {error}") from None
        return fit_arrays(entry, [array.read() for array in stored], notify)


def _arrays_of(word: str, dtype: DType, files: ExitStack, notify: Notify) -> list[StoredArray]:
    """`word` is a file, or else one of the forms of IREE's `--input`. A bare number gets `dtype`."""
    if os.path.exists(word):
        return open_arrays(word, files)
    from nanpass.cli.inline_arrays import inline_array

    if (array := inline_array(word, dtype, notify)) is not None:
        return [array]
    return open_arrays(word.removeprefix("@"), files)


def _keyed(stored: list[StoredArray]) -> dict[str, StoredArray]:
    """Weights and a batch, or the shards of a checkpoint, come in several files."""
    keyed: dict[str, StoredArray] = {}
    for array in stored:
        if array.key is None:
            raise InputError(
                f"{array.source} has no key, and other inputs do; give --inputs files with keys "
                "(.npz, .safetensors), or else one .npy file or value an argument"
            )
        first = keyed.setdefault(array.key, array)
        if first is not array and not (first.refusal and array.refusal):
            raise InputError(f"a key is given twice: {first.source}, and {array.source}")
    return keyed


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

    names = [parameter.name for parameter in parameters.all]
    readable = [key for key, array in stored.items() if array.refusal is None] or list(stored)
    if names == [None] and len(readable) == 1 and set(numbered) == {None}:
        names = [*readable]  # torch-mlir keeps no names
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
        listed = ", ".join(f"`{key}`" for key in unknown[:_MOST_LISTED])
        rest = f" or {len(unknown) - _MOST_LISTED:,} other keys" if len(unknown) > _MOST_LISTED else ""
        notify(f"no argument is called {listed}{rest}; ignored")
    return [stored[chosen[position]] for position in range(count)]
