"""The ``Model`` of an ONNX file, whose inputs need not all be batches."""

import itertools
from collections.abc import Mapping
from typing import Any

from onnx import GraphProto, ValueInfoProto

from kelpdist.errors import ArgumentError
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import phase
from kelpdist.ops.sources import batch_axis_of
from kelpdist.training.batches import Batch, Batches, _holds_arrays
from kelpdist.training.model import Model
from kelpdist.training.network import Network
from kelpdist.training.steps import in_order


def named_batch_axis(declared: ValueInfoProto) -> int | None:
    names = [dim.dim_param.lower() for dim in declared.type.tensor_type.shape.dim]
    return next((at for at, name in enumerate(names) if "batch" in name or name == "n"), None)


class ImportedModel(Model):
    """Its inputs have the file's names and order. Several outputs are a dict by name."""

    def __init__(self, graph: GraphProto, inputs: dict[str, Tensor], outputs: list[Tensor]) -> None:
        super().__init__(name=graph.name or None)
        by_name = {each.name: y for each, y in zip(graph.output, outputs, strict=True)}
        fed = list(inputs.values())
        network = Network(
            fed if len(fed) > 1 else fed[0], by_name if len(by_name) > 1 else outputs[0]
        )
        network.input_names = self._input_names = list(inputs)
        network.output_names = sorted(by_name)
        self._wrap(network)
        # An open first axis may be time, across which a model cannot be cut. Its name tells.
        named = {each.name for each in graph.input if named_batch_axis(each) == 0}
        self._is_batched = [batch_axis_of(x) == 0 for x in inputs.values()]
        self._gives_rows = any(self._is_batched) and all(batch_axis_of(y) == 0 for y in outputs)
        self._cuts_unasked = self._gives_rows and all(
            name in named for name, cut in zip(inputs, self._is_batched, strict=True) if cut
        )

    def call(self, inputs: Any, training: phase.Flag) -> Any:
        if isinstance(inputs, Mapping):
            inputs = in_order("inputs", inputs, self._input_names)
        return super().call(inputs, training)

    def predict(self, x: Any, batch_size: int | None = None, verbose: int | str = 0) -> Any:
        """The outputs for arrays by name or in order, or for a loader's batches.

        Arrays are cut into batches if you give a ``batch_size``, or if the file calls their first
        axis the batch. Inputs without a batch axis go whole into each run.
        """
        if not _holds_arrays(x):
            return super().predict(x, batch_size, verbose)
        if batch_size is None and not self._cuts_unasked:
            return self._runner.predict(x)
        if not self._gives_rows:
            raise ArgumentError(
                f"'{self.name}' has no open first axis in its inputs and all its outputs, so it "
                "cannot run batch by batch. Leave out batch_size."
            )
        arrays = dict(zip(self._input_names, in_order("x", x, self._input_names), strict=True))
        cut = dict(itertools.compress(arrays.items(), self._is_batched))
        batches = Batches(Batch(cut), batch_size)
        return super().predict(arrays | batch.x for batch in batches)
