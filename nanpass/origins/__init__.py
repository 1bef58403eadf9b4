"""Follows each bad element from the op that made it to where it ends."""
