"""Convolution and pooling by PyTorch, in kelpdist's layouts and with TensorFlow's "same"."""

import math

import pytest


def margins(sizes, window, strides, padding, dilations=None):
    dilations = dilations or [1] * len(window)
    if padding == "valid":
        return [(0, 0)] * len(window)
    if padding != "same":
        return padding
    found = []
    for size, length, stride, gap in zip(sizes, window, strides, dilations, strict=True):
        total = max((math.ceil(size / stride) - 1) * stride + (length - 1) * gap + 1 - size, 0)
        found.append((total // 2, total - total // 2))
    return found


def grid(sizes, window, strides, padding, dilations):
    """How many windows there are along each axis."""
    added = margins(sizes, window, strides, padding, dilations)
    return [
        (size + sum(extra) - (length - 1) * gap - 1) // stride + 1
        for size, extra, length, gap, stride in zip(
            sizes, added, window, dilations, strides, strict=True
        )
    ]


def _padded(torch, x, *geometry, value=0):
    counts = [count for pair in reversed(margins(x.shape[1:-1], *geometry)) for count in pair]
    return torch.nn.functional.pad(x.movedim(-1, 1), counts, value=value)


def _function(torch, name, x):
    return getattr(torch.nn.functional, f"{name}{x.ndim - 2}d")


def convolution(torch, x, w, strides, padding="valid", dilations=None):
    images = _padded(torch, x, w.shape[:-2], strides, padding, dilations)
    kernel, groups = w.movedim((-1, -2), (0, 1)).contiguous(), x.shape[-1] // w.shape[-2]
    convolve = _function(torch, "conv", x)
    return convolve(images, kernel, None, strides, 0, dilations or 1, groups).movedim(1, -1)


def transposed(torch, x, w, sizes, strides, padding="same", dilations=None, groups=1):
    added = margins(sizes, w.shape[:-2], strides, padding, dilations)
    images, kernel = x.movedim(-1, 1), w.movedim((-1, -2), (0, 1)).contiguous()
    convolve = _function(torch, "conv_transpose", x)
    full = convolve(images, kernel, None, strides, 0, 0, groups, dilations or 1)
    full = torch.nn.functional.pad(full, [n for stride in strides[::-1] for n in (0, stride)])
    kept = [slice(before, before + size) for (before, _), size in zip(added, sizes, strict=True)]
    return full[(..., *kept)].movedim(1, -1)


def max_pool(torch, x, window, strides, padding="valid"):
    images = _padded(torch, x, window, strides, padding, value=-math.inf)
    return _function(torch, "max_pool", x)(images, window, strides).movedim(1, -1)


def avg_pool(torch, x, window, strides, padding="valid"):
    def means(x):
        images = _padded(torch, x, window, strides, padding)
        return _function(torch, "avg_pool", x)(images, window, strides)

    return (means(x) / means(torch.ones_like(x))).movedim(1, -1)


def on_arrays(function, *arguments):
    """One of the above as a function of numpy arrays. Without PyTorch, the test is skipped."""

    def twin(*arrays):
        torch = pytest.importorskip("torch")
        return function(torch, *map(torch.tensor, arrays), *arguments).numpy()

    return twin
