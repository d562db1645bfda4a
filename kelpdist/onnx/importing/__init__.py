"""From an ONNX model to a ``Model``. ``operators/`` holds the converters, one file a family."""

from collections.abc import Collection

from kelpdist.graph.graph import get_default_graph
from kelpdist.onnx.importing import operators as operators
from kelpdist.onnx.importing.files import ModelFile, Source
from kelpdist.onnx.importing.model import ImportedModel
from kelpdist.onnx.importing.translation import Translation


def import_model(source: Source, trainable: Collection[str] | None) -> ImportedModel:
    file = ModelFile(source)
    variables = get_default_graph().collections["variables"]
    earlier = len(variables)
    try:
        inputs, outputs = Translation(file, trainable).run()
    except BaseException:
        del variables[earlier:]
        raise
    return ImportedModel(file.proto.graph, inputs, outputs)
