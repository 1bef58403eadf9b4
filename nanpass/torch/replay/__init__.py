"""Runs the ops of a recorded module on PyTorch's own kernels, and says how bad elements pass them."""
