"""What every pass does before and after its own work."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nanpass.errors import InputError
from nanpass.reader.op_classes import use_xdsl_classes
from nanpass.suggestions import did_you_mean
from nanpass.transforms.misread import refuse_misread_constants


@dataclass(frozen=True)
class NanpassPass(ModulePass):
    def __post_init__(self) -> None:
        """A misspelt option must not pass for another."""
        types = get_type_hints(type(self))
        for field in fields(self):
            what, value, type_ = f"{field.name} of {self.name}", getattr(self, field.name), types[field.name]
            check_choice(what, (value,), type_)
            if get_origin(type_) is tuple and isinstance(value, str):
                raise InputError(f"the option {what} is a tuple, such as ({value!r},)")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        refuse_misread_constants(op)
        self.rewrite(op)
        use_xdsl_classes(op)

    @abstractmethod
    def rewrite(self, module: ModuleOp) -> None:
        """The pass itself, whose new ops may be generic. It is enough where no pass of xDSL's follows."""


def check_choice(what: str, values: tuple[Any, ...], type_: Any) -> None:
    choices = (True, False) if type_ is bool else get_args(type_) if get_origin(type_) is Literal else None
    if choices is not None and not any(values == (choice,) for choice in choices):
        names = [str(choice).lower() for choice in choices]
        given = ",".join(map(str, values))
        raise InputError(
            f"the option {what} is {' or '.join(names)}, not '{given}'{did_you_mean(given, names)}"
        )
