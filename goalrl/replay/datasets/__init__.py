"""Recorded episodes from files, Minari, paths and buffers, and their way into a buffer in bulk."""
