"""What nanpass adds to `xdsl-opt`."""

from xdsl.universe import Universe

UNIVERSE = Universe()
