"""All the results in which a run has left a NaN or an inf. A finding's chain names only one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nanpass.report.numbers import counted


@dataclass(frozen=True)
class Spoilt:
    parameters: tuple[str, ...] = ()
    """Only a recorded PyTorch run tells its parameters from other results."""
    others: tuple[str, ...] = ()

    @staticmethod
    def of(names: Sequence[str], parameters: Sequence[str]) -> "Spoilt":
        distinct, known = dict.fromkeys(names), set(parameters)
        return Spoilt(
            *(tuple(name for name in distinct if (name in known) is kind) for kind in (True, False))
        )

    def __len__(self) -> int:
        return len(self.parameters) + len(self.others)

    def words(self, most_names: int | None) -> str:
        kinds = (self.parameters, "parameter"), (self.others, "other result" if self.parameters else "result")
        parts = [f"{counted(len(names), noun)}{_listed(names, most_names)}" for names, noun in kinds if names]
        return f"{' and '.join(parts)} hold{'s' * (len(self) == 1)} NaN or inf"


def _listed(names: Sequence[str], most: int | None) -> str:
    shown = [*map(result_words, names[:most]), *["…"] * (most is not None and len(names) > most)]
    return f" ({', '.join(shown)})" if most != 0 else ""


def result_words(name: str) -> str:
    """A name from the user's code is quoted, and a description is not."""
    if re.fullmatch(r"result( read out.*)?", name):
        return f"the {name}"
    return (
        name
        if re.match(
            r"result\b|an? (tensor|operand|gradient|parameter) of|the (loss|learning rate|tested value)\b",
            name,
        )
        else f"`{name}`"
    )
