"""Sliding windows over a series."""

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks
from kelpdist.data.datasets import ArrayDataset
from kelpdist.data.loader import DataLoader
from kelpdist.data.samplers import SequentialBatchSampler, ShuffledBatchSampler
from kelpdist.data.stored import LazyRows, as_rows, part_of
from kelpdist.errors import ArgumentError, DataError


def timeseries_dataset_from_array(
    data: ArrayLike,
    targets: ArrayLike | None,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
    *,
    num_workers: int = 0,
) -> DataLoader:
    """A loader of sliding windows over a series, as in Keras. A window is made only when needed.

    Args:
        data: An array with time as its first axis. It may lie in an HDF5, NetCDF or Zarr file.
        targets: ``targets[i]`` belongs to the window that starts at ``data[i]``, so
            ``data[sequence_length:]`` predicts the next step. Windows without a target are left
            out. With ``None``, a batch is ``(windows,)``.
        sequence_length: The time steps in a window.
        sequence_stride: The distance from the start of one window to that of the next.
        sampling_rate: The distance between two time steps of a window.
        batch_size: The windows in a batch, on all ranks together.
        shuffle: Take the windows in a new order in each pass.
        seed: For that order. By default it follows from ``kd.set_seed``.
        start_index: Use nothing of ``data`` and ``targets`` before this index.
        end_index: Use nothing of them from this index on.
        num_workers: As in ``DataLoader``.

    Returns:
        A loader of ``(windows, targets)``. Windows have the shape ``(N, sequence_length, ...)``.
    """
    length = checks.whole_number("sequence_length", sequence_length)
    stride = checks.whole_number("sequence_stride", sequence_stride)
    offsets = np.arange(length) * checks.whole_number("sampling_rate", sampling_rate)
    arrays = [as_rows(each) for each in (data, targets) if each is not None]
    if data is None or not all(array.ndim for array in arrays):
        raise DataError("data and targets must be arrays, with time as their first axis.")
    for name, index in ("start_index", start_index), ("end_index", end_index):
        if index is not None and checks.whole_number(name, index, minimum=0) > len(arrays[0]):
            raise ArgumentError(f"{name} is {index}, but data has {len(arrays[0])} time steps.")
    series, *others = (part_of(array, slice(start_index, end_index)) for array in arrays)
    if (starts := min([len(series) - int(offsets[-1]), *map(len, others)])) < 1:
        raise DataError(
            f"There is no window: one spans {offsets[-1] + 1} time steps, and the series has "
            f"{len(series)}{f', with {len(others[0])} targets' if others else ''}."
        )
    shape = (len(range(0, starts, stride)), length, *series.shape[1:])
    windows = LazyRows(shape, series.dtype, lambda rows: series[rows[:, None] * stride + offsets])
    dataset = ArrayDataset(windows, *(part_of(each, slice(0, starts, stride)) for each in others))
    sampler = (
        ShuffledBatchSampler(dataset, batch_size, seed=seed)
        if shuffle
        else SequentialBatchSampler(dataset, batch_size)
    )
    return DataLoader(dataset, batch_sampler=sampler, num_workers=num_workers)
