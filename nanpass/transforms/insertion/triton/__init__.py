"""The checks of a Triton kernel, on the lanes that count."""
