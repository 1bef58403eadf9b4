"""Runs a program on a back end with checks, and explains a check that fails."""
