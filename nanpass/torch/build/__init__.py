"""Makes a module of a recorded run."""
