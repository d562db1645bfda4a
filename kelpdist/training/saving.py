"""A whole model in one file: its weights, and the graph from its inputs to its outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kelpdist import checks, comm
from kelpdist.backends.precision import PRECISIONS
from kelpdist.checkpoint import archive, snapshot
from kelpdist.checkpoint.archive import Archive, PathLike
from kelpdist.checkpoint.graphs import GraphReader, GraphWriter
from kelpdist.errors import CheckpointError, KelpError
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.regions import Region, Switch, regions_of
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Layer
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.runtime.distributed import partitions
from kelpdist.training import saved_objective, saved_optimizer
from kelpdist.training import unsupported as keras_only
from kelpdist.training.network import Network

if TYPE_CHECKING:
    from kelpdist.training.model import Model


def save_model(
    path: PathLike, model: Model, network: Network, extras: Mapping[str, Any] | None = None
) -> None:
    """``extras`` holds plain values, arrays and tensors of the network, to be kept with it."""
    network.refuse_cache(model.name)
    with partitions.gathered([*model.weights, *network.variables]):
        if comm.position().rank == 0:
            _write(path, model, network, extras)


def _write(
    path: PathLike, model: Model, network: Network, extras: Mapping[str, Any] | None
) -> None:
    compiled, more_inputs = None, list[Tensor]()
    # The command that keeps extras scores its models by itself.
    if model._runner.is_compiled and not extras and not model._has_own_step(training=False):
        compiled, more_inputs = saved_objective.describe(model._runner.objective, network)
    writer = GraphWriter([*network.input_list, *more_inputs], network.flags)
    variables = writer.encode(model.weights)
    weight_names = list(writer.arrays)
    writer.encode(network.tracked)
    described = {
        "name": model.name,
        "variables": variables,
        "inputs": writer.encode(network.inputs),
        "outputs": writer.encode(network.outputs),
        "losses": writer.encode([*model._penalties(), *network.added_losses]),
        "input_names": network.input_names,
        "output_names": network.output_names,
        "leads_with_batch": network.leads_with_batch,
        "precision": model._runner.precision,
        "nodes": writer.nodes,
    }
    layers = (part for part in model._parts() if isinstance(part, Layer))
    if thawed := {weight: was for layer in layers for weight, was in layer._frozen.items()}:
        described["thawed"] = writer.encode(thawed)  # Whether each frozen weight was trainable.
    if recomputed := [each.nodes for each in network.regions if each.switch.is_on]:
        described["recomputed"] = writer.encode(recomputed)
    if compiled:
        # Without its own train_step, a loaded model would be trained in another way.
        optimizer = None if model._has_own_step(training=True) else model.optimizer
        described["compiled"] = {
            "version": saved_objective.VERSION,
            "outputs": writer.encode(compiled),
            "optimizer": writer.encode(saved_optimizer.describe(optimizer)),
        }
    if extras:
        described["extras"] = {name: writer.encode(value) for name, value in extras.items()}
    archive.write(path, Archive(writer.arrays, {"weights": weight_names, "model": described}))


def load_model(path: PathLike, *, compile: bool = True, **unsupported: Any) -> Model:
    """Load a model that ``Model.save`` wrote. Rank 0 reads for all.

    This needs none of the code that built the model, and runs no code from the file.

    Args:
        path: The file.
        compile: Whether to take the loss, the metrics and the optimizer that the model was compiled
            with. The file lacks them if the model has its own ``test_step``, ``compute_loss`` or
            ``compute_metrics``, or if they use variables that are not the model's. It lacks the
            optimizer if that is your own, follows a schedule or spares weights from decay, or if
            the model has its own ``train_step``.
        **unsupported: Keras's other arguments, such as ``custom_objects``, which is not needed.

    Returns:
        A model that can predict, evaluate and train on, in the precision that it had. Its optimizer
        has the latest learning rate, but none of the other state. Its layers have become plain ops;
        to get the weights back into layers, build the model and call ``load_weights``.
    """
    refuse_arguments(load_model, unsupported, keras_only.LOAD_MODEL)
    return load_with_extras(path, compile)[0]


def load_with_extras(path: PathLike, compile: bool = True) -> tuple[Model, dict[str, Any]]:
    from kelpdist.training.model import Model

    arrays, details = snapshot.read_for_all(path)
    if (described := details.get("model")) is None:
        raise CheckpointError(
            f"{path} holds values, but no model. Build the model and call load_weights, or for a "
            "checkpoint use Saver.restore."
        )
    try:
        reader = GraphReader(described["nodes"], arrays)
        inputs, outputs, losses, variables = (
            reader.decode(described[key]) for key in ("inputs", "outputs", "losses", "variables")
        )
        for nodes in reader.decode(described.get("recomputed", [])):
            regions_of(get_default_graph()).append(Region(Switch(is_on=True), nodes))
        network = Network(inputs, outputs, losses)
        network.input_names = described["input_names"]
        network.output_names = described["output_names"]
        network.leads_with_batch = described.get("leads_with_batch", True)
        network.variables = [*variables, *network.variables]
        model = Model(name=described["name"])
        model._frozen.update(reader.decode(described.get("thawed", [])))
        precision = described.get("precision", "float32")
        checks.among("precision", precision, PRECISIONS)
        extras = {name: reader.decode(value) for name, value in described.get("extras", {}).items()}
        objective, compiled = None, described.get("compiled") if compile else None
        # A newer version's is left out: the model then evaluates after ``compile``.
        if compiled is not None and compiled["version"] <= saved_objective.VERSION:
            objective = saved_objective.rebuild(reader.decode(compiled["outputs"]), network)
            model.optimizer = saved_optimizer.rebuild(reader.decode(compiled.get("optimizer")))
    except (KelpError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise CheckpointError(f"Cannot build the model in {path}: {error}.") from None
    model._wrap(network)
    model._runner.default_precision = precision
    if objective is not None:
        model._runner.configure(objective, precision=None)
        model._runner.has_loaded_optimizer = True
    return model, extras
