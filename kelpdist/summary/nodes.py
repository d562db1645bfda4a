"""Summary nodes. Fetching one gives a serialized ``Summary`` of the whole batch, on every rank."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kelpdist import checks, console, ops
from kelpdist.errors import ArgumentError, DTypeError, GraphError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.summary import values as encode

_MERGE = "MergeSummary"


@dataclass
class _Finish:
    """What a summary node does with its fetched inputs. ``op`` is TensorFlow's name for it."""

    op: str
    function: Callable[..., bytes]

    def __call__(self, *inputs: Any) -> bytes:
        return self.function(*inputs)


def summary_op(node: object) -> str | None:
    """Which kind of summary this is, if it is one."""
    finish = node.attrs.get("finish") if isinstance(node, Tensor) else None
    return finish.op if isinstance(finish, _Finish) else None


def scalar(name: str, tensor: TensorLike) -> Tensor:
    """A summary of one number, for a curve. It is stored as float32; NaN and infinity are kept.

    Args:
        name: The tag, within the current name scope.
        tensor: A tensor with one element.
    """

    def finish(value: Array) -> bytes:
        encode.check_scalar(node.label, value.shape)
        return encode.scalar(node.name, value)

    name, tensor = _checked(name, tensor)
    if tensor.shape is not None:
        encode.check_scalar(f"'{name}' ({user_site()})", tensor.shape)
    node = _collected(_Finish("ScalarSummary", finish), tensor, name)
    return node


def histogram(name: str, values: TensorLike) -> Tensor:
    """A summary of the distribution of a tensor's elements, in TensorFlow's buckets.

    NaN and infinity are left out with one warning, where TensorFlow raises an error.

    Args:
        name: The tag, within the current name scope.
        values: A tensor of any shape.
    """
    warned = False

    def finish(array: Array) -> bytes:
        nonlocal warned
        finite = np.asarray(array)[np.isfinite(array)]
        if finite.size < array.size and not warned:
            warned = True
            console.warn(
                f"{array.size - finite.size} of the {array.size} values for the histogram "
                f"{node.label} are NaN or infinite. Such values are left out of it.",
                node.site,
            )
        return encode.histogram(node.name, finite)

    name, values = _checked(name, values)
    node = _collected(_Finish("HistogramSummary", finish), values, name)
    return node


def image(name: str, tensor: TensorLike, max_outputs: int = 3) -> Tensor:
    """A summary of the first images of a batch.

    uint8 values are shown as they are. Any other image is scaled on its own: if it has no negative
    value, so that its largest is 255; otherwise so that zero is 128 and the largest magnitude lies
    127 from it. A pixel with NaN or infinity is red, or white in a grey image.

    Args:
        name: The start of the tags, within the current name scope. They are ``name/image/0``,
            ``name/image/1`` and so on, or ``name/image`` if ``max_outputs`` is 1.
        tensor: Images of shape ``(batch, height, width, channels)``, with 1, 3 or 4 channels.
        max_outputs: The largest number of images to keep.
    """

    # Cutting the batch here, and not in the graph, leaves the step split among the ranks.
    def finish(batch: Array) -> bytes:
        encode.check_images(node.label, batch.shape)
        return b"".join(
            encode.image(f"{node.name}/image" + f"/{at}" * (max_outputs > 1), pixels)
            for at, pixels in enumerate(batch[:max_outputs])
        )

    name, tensor = _checked(name, tensor)
    max_outputs = checks.whole_number("max_outputs", max_outputs)
    if tensor.shape is not None:
        encode.check_images(f"'{name}' ({user_site()})", tensor.shape)
    node = _collected(_Finish("ImageSummary", finish), tensor, name)
    return node


def merge(inputs: Iterable[Tensor]) -> Tensor:
    """One summary that holds the values of several.

    Args:
        inputs: Summary nodes, merged ones included. No summary may occur twice.
    """
    if isinstance(inputs, Tensor) or not isinstance(inputs, Iterable):
        raise ArgumentError(f"merge takes a list of summaries, got {inputs!r}.")
    inputs = list(inputs)
    for each in inputs:
        if summary_op(each) is None:
            raise GraphError(
                f"merge takes summaries, got {each!r}. Make one with scalar, histogram or image."
            )
    for node, count in Counter(_unmerged(inputs)).items():
        if count > 1:
            raise GraphError(f"The summary {node.label} is merged {count} times. List it once.")
    return ops.report(_Finish(_MERGE, lambda *parts: b"".join(parts)), *inputs, name="Merge")


def merge_all() -> Tensor | None:
    """All summaries made so far in the default graph as one, or ``None`` if there are none."""
    summaries = get_default_graph().collections["summaries"]
    return merge(summaries) if summaries else None


def _unmerged(summaries: Iterable[Tensor]) -> Iterator[Tensor]:
    for node in summaries:
        yield from _unmerged(node.inputs) if summary_op(node) == _MERGE else [node]


def _checked(name: str, value: TensorLike) -> tuple[str, Tensor]:
    if not isinstance(name, str) or not name.strip("/"):
        raise ArgumentError(f"A summary takes a name and then a tensor, but the name is {name!r}.")
    tensor = ops.convert_to_tensor(value)
    if tensor.dtype.kind not in dtypes.ANYTHING:
        raise DTypeError(f"The summary {name!r} needs numbers, but {tensor.label} is an op.")
    return re.sub(r"[^-/\w.]", "_", name).strip("/"), tensor


def _collected(finish: _Finish, tensor: Tensor, name: str) -> Tensor:
    node = ops.report(finish, tensor, name=name)
    node.graph.collections["summaries"].append(node)
    return node
