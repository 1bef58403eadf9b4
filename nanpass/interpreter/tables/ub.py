"""The `ub` dialect."""

from nanpass.errors import ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Row
from nanpass.interpreter.tables import tensor
from nanpass.semantics.roles import Role


def _unreachable(machine: Machine) -> tuple[()]:
    raise ProgramError("code that is marked unreachable was reached")


ROWS = {
    # Vectorised code has it as the padding that it never uses, so it is like an empty tensor.
    "ub.poison": Row(Role.EMPTY, tensor.empty, lanewise=True),
    "ub.unreachable": Row(Role.EFFECT, lambda op: _unreachable),
}
