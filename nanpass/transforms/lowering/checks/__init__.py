"""Lowers checks, to code that aborts or to a status that each function returns."""
