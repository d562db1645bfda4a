"""The ``Model`` of an ONNX file, whose inputs need not all be batches."""

from onnx import GraphProto, ValueInfoProto

from kelpdist.graph.tensor import Tensor
from kelpdist.ops.sources import batch_axis_of
from kelpdist.training.model import Model
from kelpdist.training.network import Network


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
        network.input_names = list(inputs)
        network.output_names = sorted(by_name)
        self._wrap(network)
        # An open first axis may be time, across which a model cannot be cut. Its name tells.
        named = {each.name for each in graph.input if named_batch_axis(each) == 0}
        batched = (name for name, x in inputs.items() if batch_axis_of(x) == 0)
        network.leads_with_batch = named.issuperset(batched)
