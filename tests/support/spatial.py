"""Convolution and pooling by PyTorch, in kelpdist's layouts and with TensorFlow's "same"."""

import math

import pytest


def margins(sizes, window, strides, padding, dilations=(1, 1)):
    if padding == "valid":
        return [(0, 0), (0, 0)]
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
    rows, columns = margins(x.shape[1:3], *geometry)
    return torch.nn.functional.pad(x.permute(0, 3, 1, 2), (*columns, *rows), value=value)


def conv2d(torch, x, w, strides=(1, 1), padding="valid", dilations=(1, 1)):
    images = _padded(torch, x, w.shape[:2], strides, padding, dilations)
    kernel, groups = w.permute(3, 2, 0, 1).contiguous(), x.shape[3] // w.shape[2]
    return torch.conv2d(images, kernel, None, strides, 0, dilations, groups).permute(0, 2, 3, 1)


def conv2d_transpose(torch, x, w, sizes, strides, padding="same", dilations=(1, 1), groups=1):
    (top, _), (left, _) = margins(sizes, w.shape[:2], strides, padding, dilations)
    images, kernel = x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1).contiguous()
    full = torch.conv_transpose2d(images, kernel, None, strides, 0, 0, groups, dilations)
    full = torch.nn.functional.pad(full, (0, strides[1], 0, strides[0]))
    return full[:, :, top : top + sizes[0], left : left + sizes[1]].permute(0, 2, 3, 1)


def max_pool(torch, x, window, strides, padding="valid"):
    images = _padded(torch, x, window, strides, padding, value=-math.inf)
    return torch.nn.functional.max_pool2d(images, window, strides).permute(0, 2, 3, 1)


def avg_pool(torch, x, window, strides, padding="valid"):
    def means(x):
        images = _padded(torch, x, window, strides, padding)
        return torch.nn.functional.avg_pool2d(images, window, strides)

    return (means(x) / means(torch.ones_like(x))).permute(0, 2, 3, 1)


def on_arrays(function, *arguments):
    """One of the above as a function of numpy arrays. Without PyTorch, the test is skipped."""

    def twin(*arrays):
        torch = pytest.importorskip("torch")
        return function(torch, *map(torch.tensor, arrays), *arguments).numpy()

    return twin
