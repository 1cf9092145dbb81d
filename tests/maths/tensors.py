"""NumPy in and out of functions of native tensors, eagerly."""

import numpy as np


def tensor(backend, values):
    return backend.runtime.variable(np.asarray(values, np.float32), "cpu") + 0


def numbers(backend, result):
    return backend.runtime.read(result)


def evaluate(backend, function, *arrays):
    return numbers(backend, function(*(tensor(backend, array) for array in arrays)))


def gradients(backend, function, *arrays):
    """Of the sum of `function`, as the optimiser sees them."""
    variables = [backend.runtime.variable(np.asarray(array, np.float32), "cpu") for array in arrays]
    optimizer = backend.Adam(dict(enumerate(variables)))
    _, found = optimizer.differentiate(lambda: (backend.ops.sum(function(*variables)), {}))
    return [numbers(backend, gradient) for gradient in found]
