"""Runs a PyTorch function both eagerly and translated, and compares values and gradients."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

import kelpdist as kd
from kelpdist.torch.tracing import Input, trace
from kelpdist.torch.translation import translate
from kelpdist.torch.values import as_dtype


class Refused(Exception):
    pass


def as_real(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def as_array(x):
    return as_real(x.detach()).numpy(force=True)


def listed(results):
    return [
        torch.as_tensor(x) if isinstance(x, (int, float)) else x
        for x in pytree.tree_leaves(results)
        if x is not None
    ]


class Translated:
    """A function of tensors as a graph, with the gradients of a weighted sum of its results.

    ``open_axes`` has, for each argument, the axes whose sizes may vary.
    """

    def __init__(self, function, arguments, open_axes=None):
        self.function = function
        open_axes = open_axes or [()] * len(arguments)
        inputs = [
            Input(tuple(x.shape), x.dtype, tuple(axes), x.requires_grad)
            for x, axes in zip(arguments, open_axes, strict=True)
        ]
        self.trace = trace(lambda *xs: listed(function(*xs)), inputs)
        if self.trace.problems:
            raise Refused(str(self.trace.problems))
        self.graph = kd.Graph()
        with self.graph.as_default():
            self.inputs = list(map(_placeholder, arguments, open_axes))
            self.inputs += [kd.Variable(as_array(x)) for x in self.trace.captured]
            outputs, refusals = translate(self.trace.module, self.inputs)
            if refusals:
                raise Refused("; ".join(dict.fromkeys(refusal.reason for refusal in refusals)))
            self.outputs = outputs[: len(outputs) - len(self.trace.changed)]
        self.is_random = any(x.primitive.name == "random_key" for x in self.graph.tensors.values())

    def holds_for(self, arguments):
        return self.trace.guard()([size for x in arguments for size in x.shape])

    def request(self, arguments):
        """The fetches, the feeds, and what eager PyTorch gives for the fetches."""
        tensors = [*arguments, *self.trace.captured]
        feeds = {
            x: as_array(given).copy() for x, given in zip(self.inputs, arguments, strict=False)
        }
        results = listed(self.function(*arguments))
        expected, fetches = list(map(as_array, results)), list(self.outputs)
        ends = [at for at, y in enumerate(results) if y.requires_grad]
        sources = [at for at, x in enumerate(tensors) if x.requires_grad]
        if not ends or self.is_random:
            return fetches, feeds, expected
        generator, ys = torch.Generator().manual_seed(0), [as_real(results[at]) for at in ends]
        weights = [torch.randn(y.shape, dtype=y.dtype, generator=generator) for y in ys]
        xs = [tensors[at] for at in sources]
        expected += map(as_array, torch.autograd.grad(ys, xs, weights, materialize_grads=True))
        with self.graph.as_default():
            xs, ys = [self.inputs[at] for at in sources], [self.outputs[at] for at in ends]
            found = kd.gradients(ys, xs, [weight.numpy() for weight in weights])
            fetches += [
                kd.zeros_like(x) if g is None else g for g, x in zip(found, xs, strict=True)
            ]
        return fetches, feeds, expected

    def check(self, arguments, device="numpy", values=True):
        fetches, feeds, expected = self.request(arguments)
        with kd.Session(graph=self.graph, device=device) as session:
            found = session.run(fetches, feeds)
        for at, (ours, theirs) in enumerate(zip(map(np.asarray, found), expected, strict=True)):
            what = (
                f"result {at}" if at < len(self.outputs) else f"gradient {at - len(self.outputs)}"
            )
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), what
            if values and not self.is_random:
                tolerance = 1e-6 if theirs.dtype == np.float64 else 1e-4
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=what)


def _placeholder(x, open_axes):
    sizes = [None if axis in open_axes else size for axis, size in enumerate(as_real(x).shape)]
    try:
        return kd.placeholder(as_dtype(x.dtype), sizes)
    except kd.errors.UnsupportedError as error:
        raise Refused(str(error)) from None
