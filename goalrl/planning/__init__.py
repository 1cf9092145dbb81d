"""Reaching far goals over a graph of where episodes have been. NumPy only: points go in, and waypoints come out."""
