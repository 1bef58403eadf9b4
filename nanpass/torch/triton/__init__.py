"""A launch of a Triton kernel, as a program that the interpreter runs. Triton need not be installed."""
