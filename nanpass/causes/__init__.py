"""Goes backward from an origin, to the finite value that made its operand what it was."""
