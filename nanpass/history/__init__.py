"""How large a run's tensors were, step by step, and when they began to grow."""
