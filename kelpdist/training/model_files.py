"""The methods of a ``Model`` that write and read files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from kelpdist.checkpoint import weights
from kelpdist.checkpoint.archive import PathLike
from kelpdist.checkpoint.foreign.matching import MatchOptions
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Layer
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.training import saving
from kelpdist.training import unsupported as keras_only

if TYPE_CHECKING:
    from kelpdist.training.model import Model
    from kelpdist.training.runner import Runner


class FilesMixin(Layer):
    _runner: Runner

    def save(self, path: PathLike, **unsupported: Any) -> None:
        """Write the weights, the graph and what ``compile`` was told, for ``kd.load_model``.

        Rank 0 alone writes. The other ranks do not wait for it, so look at the file on rank 0
        only. If a table is partitioned, all ranks must call this.

        Args:
            path: The file to write.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
        """
        refuse_arguments(FilesMixin.save, unsupported, keras_only.SAVE)
        saving.save_model(path, cast("Model", self), self._runner.built_network())

    def save_weights(self, path: PathLike, **unsupported: Any) -> None:
        """Write the weights, for ``load_weights``. It is ``save`` without the graph.

        Args:
            path: The file to write.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
        """
        refuse_arguments(FilesMixin.save_weights, unsupported, keras_only.SAVE)
        self._check_built()
        weights.save(path, self.weights)

    def load_weights(
        self,
        path: PathLike,
        *,
        layout: Literal["pytorch", "chainer", "keras"] | None = None,
        names: Mapping[str, str] | None = None,
        skip: Sequence[str] = (),
        ignore: Sequence[str] = (),
        transposed: Sequence[str] = (),
        reorder_flattened: bool = True,
        **unsupported: Any,
    ) -> None:
        """Take the weights from a file. Rank 0 reads for all.

        kelpdist's own files are matched by the weights' order. Any other file needs a ``layout``,
        and is matched by the layers' names. In the names below, ``.`` and ``/`` are the same, ``*``
        is any text, and a name covers all that is within it.

        Args:
            path: A file from ``save`` or ``save_weights``, or any safetensors, NPZ or JSON file.
            layout: The framework that the weights come from. It has no default, since a square
                kernel fits either way round. ``"keras"`` also matches kelpdist's files by name.
            names: Maps the names that the model expects to those in the file. The first entry that
                matches counts.
            skip: Layers that keep their weights.
            ignore: Arrays in the file that may go unused.
            transposed: Arrays in the file that are stored the other way round than the layout says.
            reorder_flattened: Reorder the weights behind a flattened image from PyTorch's and
                Chainer's order. Pass ``False`` if the source moved the channels last first.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.

        Raises:
            CheckpointError: Weights are missing, unused or misshapen. Then no weight has changed.
        """
        refuse_arguments(FilesMixin.load_weights, unsupported, keras_only.LOAD_WEIGHTS)
        self._check_built()
        if layout is not None:
            options = MatchOptions.of(
                layout, names, reorder_flattened, skip=skip, ignore=ignore, transposed=transposed
            )
            weights.load_foreign(path, self, self._ends(), options)
        elif names or skip or ignore or transposed:
            raise ArgumentError(
                "Weights are matched by name only with a layout: 'pytorch', 'chainer', or 'keras', "
                "which is kelpdist's too."
            )
        else:
            weights.load(path, self.weights)

    def _ends(self) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs and inputs; for a model that was only called on tensors, those calls'."""
        if (network := self._runner.network) is not None:
            return network.output_list, network.input_list
        calls = [c for w in self.weights[:1] for c in w.graph.collections["layer calls"]]
        return [y for call in calls if self in call.layer._parts() for y in call.outputs], []

    def _check_built(self) -> None:
        # A model with a step of its own, such as a GAN, may never be called itself.
        if not (self.built or (self.weights and cast("Model", self)._has_own_step(training=True))):
            raise GraphError(f"'{self.name}' has no weights yet. Call it, or start with kd.Input.")
