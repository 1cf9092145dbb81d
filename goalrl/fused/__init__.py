"""The fast path on a CPU: shared code is traced once, and then runs as a list of compiled kernels.

A framework spends longer on dispatching a small network's operations than on doing them. Here `symbols` records the
operations and their gradients, `program` gives them memory and deals them to threads, and `thread_pool` runs them
without the interpreter lock, in place on the framework's own weights.
"""
