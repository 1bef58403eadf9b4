"""Holds one run against another: two programs, the stages of a dump, or a back end and the interpreter."""
