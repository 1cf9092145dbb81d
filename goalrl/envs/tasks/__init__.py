"""The built-in envs, which need no simulator."""
