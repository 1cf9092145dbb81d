"""Training on an env that keeps its own time."""
