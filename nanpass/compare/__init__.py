"""Holds one run of a program against another: a back end's against the interpreter's."""
