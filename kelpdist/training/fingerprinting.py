"""A short hash of variables' values, by which two runs are compared."""

from collections.abc import Iterable

import numpy as np

from kelpdist.data import datasets
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.ops import Variable, global_variables


def fingerprint(variables: Iterable[Variable] | None = None) -> str:
    """Sixteen hexadecimal digits that change if any bit of the variables does.

    Their values, shapes, types and order count; their names and the number of ranks do not. A
    partitioned table counts whole, so if there is one, all ranks must make this call.

    Args:
        variables: Such as a model's ``weights``. The default is all variables of the default
            graph, including the optimizers' slots.
    """
    if variables is None:
        variables = global_variables()
    if isinstance(variables, Variable) or not isinstance(variables, Iterable):
        raise ArgumentError(
            f"fingerprint takes a list of variables, such as model.weights, got {variables!r:.60}."
        )
    if not (listed := list(variables)):
        raise ArgumentError(
            "There are no variables to take a fingerprint of. A model has none until it is built."
        )
    for each in listed:
        if not isinstance(each, Variable):
            raise ArgumentError(
                f"fingerprint takes variables, such as model.weights, got a {type(each).__name__}."
            )
    return of_arrays(variable.numpy() for variable in listed)


def of_arrays(arrays: Iterable[Array]) -> str:
    return datasets.fingerprint(map(_with_one_nan, arrays))


def _with_one_nan(array: Array) -> Array:
    """Processors differ in the sign and payload of the NaN that they make."""
    if array.dtype.kind != "f" or not (is_nan := np.isnan(array)).any():
        return array
    return np.where(is_nan, array.dtype.type(np.nan), array)
