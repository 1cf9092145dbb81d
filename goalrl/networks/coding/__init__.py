"""From observations to a network's inputs, and from its outputs to actions."""
