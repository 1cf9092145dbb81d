"""The actor that collects experience, and its explorers."""
