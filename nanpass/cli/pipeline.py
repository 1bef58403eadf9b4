"""The `-p` option: builds and runs passes, nanpass's own and xDSL's."""

import dataclasses
from typing import Any, Literal, get_args, get_origin, get_type_hints

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException

from nanpass.errors import InputError, NanpassError, UnsupportedError
from nanpass.ir.locations import describe
from nanpass.reader.custom_forms import DIALECTS, new_context
from nanpass.reader.op_classes import generic_ops, use_xdsl_classes
from nanpass.reader.verifier import first_violation
from nanpass.suggestions import did_you_mean
from nanpass.transforms import PASSES
from nanpass.transforms.base import NanpassPass
from nanpass.transforms.warn import warn


def build_passes(pipeline: str) -> list[ModulePass]:
    try:
        specs = list(parse_pipeline(pipeline.strip()))
    except ArgSpecParseError as error:
        raise InputError(
            f"cannot read the list of passes; write it as 'first,second{{a=1 b=2}}'\n{error}"
        ) from None
    return [_build(spec) for spec in specs]


def _build(spec: ArgSpec) -> ModulePass:
    known = get_all_passes() | PASSES
    if spec.name not in known:
        own = did_you_mean("nanpass-" + spec.name, PASSES) if "nanpass-" + spec.name in PASSES else ""
        raise InputError(f"unknown pass {spec.name}{own or did_you_mean(spec.name, known)}")
    pass_class = known[spec.name]()
    options = [field.name for field in dataclasses.fields(pass_class) if field.init]
    for option, values in spec.normalize_parameter_names().parameters.items():
        if option not in options:
            others = f"; its options are {', '.join(options)}" if options else ""
            raise InputError(f"{spec.name} has no option {option}{did_you_mean(option, options) or others}")
        _check_choice(f"{option} of {spec.name}", values, get_type_hints(pass_class)[option])
    try:
        return pass_class.from_spec(spec)
    except ValueError as error:
        raise InputError(f"bad option in {spec}: {error}") from None


def _check_choice(what: str, values: tuple[Any, ...], type_: Any) -> None:
    choices = (True, False) if type_ is bool else get_args(type_) if get_origin(type_) is Literal else None
    if choices is not None and not any(values == (choice,) for choice in choices):
        names = [str(choice).lower() for choice in choices]
        given = ",".join(map(str, values))
        raise InputError(
            f"the option {what} is {' or '.join(names)}, not '{given}'{did_you_mean(given, names)}"
        )


def run_passes(passes: list[ModulePass], module: ModuleOp) -> None:
    context = new_context()
    unseen: set[str] = set()
    for item in passes:
        if isinstance(item, NanpassPass):
            item.rewrite(module)
            continue
        if item.name in PASSES:
            item.apply(context, module)
            continue
        use_xdsl_classes(module)
        if names := generic_ops(module) - unseen:
            warn(
                item.name,
                f"xDSL has no faithful class for these ops, so its passes skip them: {_listed(names)}",
            )
            unseen |= names
        try:
            item.apply(context, module)
        except (NanpassError, MemoryError, RecursionError, OSError):
            raise
        except Exception as error:  # xDSL's passes raise anything on what they do not expect
            reason = error if isinstance(error, DiagnosticException) else f"{type(error).__name__}: {error}"
            raise UnsupportedError(f"{item.name} failed: {reason}") from None
    if passes and (violation := first_violation(module)):
        raise UnsupportedError(f"the passes left {describe(violation[0])} invalid: {violation[1]}")


def _listed(names: set[str]) -> str:
    """`math.isnan, stablehlo.*`"""
    dialects = {name: name.partition(".")[0] for name in names}
    return ", ".join(
        sorted({name if dialect in DIALECTS else f"{dialect}.*" for name, dialect in dialects.items()})
    )
