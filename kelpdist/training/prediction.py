"""``Model.predict``: cuts the inputs into batches where it may, and joins the batches' outputs."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kelpdist import nesting
from kelpdist.errors import ArgumentError, DataError
from kelpdist.ops.sources import batch_axis_of
from kelpdist.training.batches import Arrays, Batch, Batches, BatchIterable, holds_arrays
from kelpdist.training.runner import Runner
from kelpdist.training.steps import in_order


def predict(
    runner: Runner, model_name: str, x: Arrays | BatchIterable, batch_size: int | None
) -> Any:
    results = [runner.predict(each) for each in _whole_if_cached(runner, model_name, x, batch_size)]
    if len(results) == 1:
        return results[0]
    if not results:
        raise DataError("There is nothing to predict: the data has no rows.")
    columns = zip(*map(nesting.leaves, results), strict=True)
    joined = (np.concatenate(parts) if np.ndim(parts[0]) else np.array(parts) for parts in columns)
    return nesting.rebuild(results[0], joined)


def _cut(
    runner: Runner, model_name: str, x: Arrays | BatchIterable, batch_size: int | None
) -> Iterable[Any]:
    network = runner.network
    if network is not None and runner.is_declared and holds_arrays(x):
        has_rows = [batch_axis_of(each) == 0 for each in network.input_list]
        gives_rows = any(has_rows) and all(batch_axis_of(y) == 0 for y in network.output_list)
        if batch_size is None and not (gives_rows and network.leads_with_batch):
            return [x]
        if not gives_rows:
            raise ArgumentError(
                f"'{model_name}' has no open first axis in its inputs and all its outputs, so "
                "it cannot run batch by batch. Leave out batch_size."
            )
        if not all(has_rows):
            names = network.input_names
            arrays = dict(zip(names, in_order("x", x, names), strict=True))
            cut = dict(itertools.compress(arrays.items(), has_rows))
            return (arrays | batch.x for batch in Batches(Batch(cut), batch_size))
    return (batch.x for batch in Batches(Batch(x), batch_size))


def _whole_if_cached(
    runner: Runner, model_name: str, x: Arrays | BatchIterable, batch_size: int | None
) -> Iterator[Any]:
    """To a key-value cache, a second batch would be the next tokens of the first one's rows."""
    for batch in _cut(runner, model_name, x, batch_size):
        if holds_arrays(x) and runner.network_for(batch).has_cache:
            if batch_size is not None:
                raise ArgumentError(
                    f"'{model_name}' uses a key-value cache, whose sequences must all be in one "
                    "run. Leave out batch_size."
                )
            yield x
            return
        yield batch
