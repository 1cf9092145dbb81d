"""Speed and learning, measured. Run each as `python -m benchmarks.NAME`; docs/benchmarks.md has the method."""
