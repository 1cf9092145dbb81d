"""Many runs: sweeps over seeds and settings, and their tables and plots."""
