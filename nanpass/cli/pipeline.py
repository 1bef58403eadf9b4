"""The `-p` option: builds and runs passes, nanpass's own and xDSL's."""

import dataclasses
from typing import get_type_hints

from xdsl.context import Context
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
from nanpass.transforms.base import NanpassPass, check_choice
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
        check_choice(f"{option} of {spec.name}", values, get_type_hints(pass_class)[option])
    try:
        return pass_class.from_spec(spec)
    except ValueError as error:
        raise InputError(f"bad option in {spec}: {error}") from None


def run_passes(passes: list[ModulePass], module: ModuleOp) -> None:
    context = new_context()
    unseen: set[str] = set()
    for item in passes:
        if isinstance(item, NanpassPass):
            item.rewrite(module)
        else:
            use_xdsl_classes(module)
            if names := generic_ops(module) - unseen:
                what = "xDSL has no faithful class for some ops, so its passes skip them"
                warn(item.name, f"{what}: {_listed(names)}")
                unseen |= names
            _apply(item, context, module)
    if passes and isinstance(passes[-1], NanpassPass):
        _verify(module, "the passes")


def _apply(xdsl_pass: ModulePass, context: Context, module: ModuleOp) -> None:
    try:
        xdsl_pass.apply(context, module)
    except (NanpassError, MemoryError, RecursionError, OSError):
        raise
    except Exception as error:  # xDSL's passes raise anything on what they do not expect
        reason = error if isinstance(error, DiagnosticException) else f"{type(error).__name__}: {error}"
        raise UnsupportedError(f"{xdsl_pass.name} failed: {reason}") from None
    _verify(module, xdsl_pass.name)  # at once: later, an invalid op would only lose its class


def _verify(module: ModuleOp, culprit: str) -> None:
    if violation := first_violation(module):
        raise UnsupportedError(f"{culprit} left {describe(violation[0])} invalid: {violation[1]}")


def _listed(names: set[str]) -> str:
    """`math.isnan, stablehlo.*`"""
    dialects = {name: name.partition(".")[0] for name in names}
    return ", ".join(
        sorted({name if dialect in DIALECTS else f"{dialect}.*" for name, dialect in dialects.items()})
    )
