"""Triton's IR: its types, what a kernel does with its pointers, and the form in which a kernel is run."""
