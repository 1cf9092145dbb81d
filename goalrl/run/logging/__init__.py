"""Metrics, and the loggers that take them."""
