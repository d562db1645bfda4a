"""The rows of the table of layers. Each ``tests/cases/layers_*.py`` lists some in ``ROWS``:

    LayerRow("dense", lambda: layers.Dense(3), lambda torch, w, x: x @ w[0] + w[1], batch(4))

That one line compares the layer with PyTorch and finite differences, across back ends and rank
counts, and before and after saving.
"""

import importlib
import pkgutil
import zlib

import numpy as np

import kelpdist as kd
from kelpdist import nesting
from tests import cases
from tests.support.op_table import weights_like

RATE = 0.01


class LayerRow:
    """``make()`` gives a new layer, and ``call(layer, *inputs)`` its output or list of outputs.

    ``twin(torch, weights, *inputs)`` computes the same with PyTorch tensors, from weights in the
    order and layout of ``get_weights``; it changes moving averages in place. A layer that draws
    random numbers has ``None`` for a twin. Inputs are those of the table of ops.
    """

    def __init__(self, name, make, twin, *inputs, call=None, training=True):
        self.name, self.make, self.twin, self.inputs = name, make, twin, inputs
        self.call = call or (lambda layer, *xs: layer(_one_or_list(xs), training=training))

    def __repr__(self):
        return self.name

    def build(self, float_type):
        """The layer with random weights, its outputs, and the feeds."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        feeds = {x.placeholder(float_type): x.draw(rng, float_type) for x in self.inputs}
        layer = self.make()
        layer.dtype = np.dtype(float_type)
        outputs = nesting.leaves(self.call(layer, *feeds))
        for weight in layer.trainable_weights:  # Zeros and ones would hide mistakes.
            weight.set_value(weight.numpy() + rng.uniform(-0.3, 0.3, weight.shape))
        return layer, outputs, feeds

    def step(self, float_type):
        """The layer, the feeds, and fetches for one step: outputs, gradients and the update."""
        layer, outputs, feeds = self.build(float_type)
        loss = kd.add_n([kd.reduce_sum(kd.sin(y) * weights_like(y)) for y in outputs])
        sources = [*(x for x in feeds if x.dtype.kind == "f"), *layer.trainable_weights]
        weights = layer.trainable_weights
        update = kd.optimizers.SGD(RATE).minimize(loss, weights) if weights else kd.no_op()
        return layer, feeds, [outputs, kd.gradients(loss, sources), update]

    def trained(self, float_type, steps, **options):
        """The last step's outputs and gradients, and the weights after it."""
        layer, feeds, fetches = self.step(float_type)
        session = kd.Session(**options)
        for _ in range(steps):
            outputs, gradients, _ = session.run(fetches, feeds)
        return outputs, gradients, layer.get_weights()


def _one_or_list(inputs):
    return inputs[0] if len(inputs) == 1 else list(inputs)


def families():
    return {
        module.name.removeprefix("layers_"): importlib.import_module(f"tests.cases.{module.name}")
        for module in pkgutil.iter_modules(cases.__path__)
        if module.name.startswith("layers_")
    }
