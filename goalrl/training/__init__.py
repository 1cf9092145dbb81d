"""`train`, which builds a run's parts for the loop, and the loading of stored runs."""
