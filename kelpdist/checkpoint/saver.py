"""``Saver``: checkpoints for a training loop of one's own."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, SupportsInt

from kelpdist import checks, comm
from kelpdist.checkpoint import archive, folder, snapshot
from kelpdist.checkpoint.archive import Archive, PathLike
from kelpdist.errors import ArgumentError, CheckpointError
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.runtime.distributed import partitions, rendezvous
from kelpdist.runtime.session import Session


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> None: ...


class Saver:
    """Writes and restores checkpoints, for a training loop of your own.

    A checkpoint holds variables by name, the random counters and whatever ``state`` names, so a
    resumed run goes on exactly. Rank 0 alone writes and reads, so the folder need exist on its
    machine only.

    Args:
        var_list: The variables, as a list, or as a dict that gives them other names. The default
            is all variables of the session's graph, including the optimizers' slots.
        max_to_keep: How many checkpoints of one ``save_path`` to keep; older ones are deleted.
            ``None`` or 0 keeps all.
        state: Other objects to save, by name, such as a ``DataLoader``. Each needs the methods
            ``state_dict`` and ``load_state_dict``.
    """

    def __init__(
        self,
        var_list: Iterable[Variable] | Mapping[str, Variable] | None = None,
        *,
        max_to_keep: int | None = 5,
        state: Mapping[str, Stateful] | None = None,
    ) -> None:
        self._chosen = None if var_list is None else _by_name(var_list)
        self._keep = checks.whole_number("max_to_keep", max_to_keep or 0, minimum=0)
        self._state = dict(state or {})
        for name, each in self._state.items():
            if not (hasattr(each, "state_dict") and hasattr(each, "load_state_dict")):
                raise ArgumentError(
                    f"state[{name!r}] needs the methods state_dict and load_state_dict. To save a "
                    "plain number, keep it in a kd.Variable."
                )

    def _variables(self, graph: Graph) -> dict[str, Variable]:
        return _by_name(graph.collections["variables"]) if self._chosen is None else self._chosen

    def save(
        self, sess: Session, save_path: PathLike, global_step: SupportsInt | Tensor | None = None
    ) -> str:
        """Write a checkpoint to ``save_path[-global_step].safetensors``.

        Rank 0 alone writes, and waits for no other rank, so call this on all ranks or on rank 0
        only. If a table is partitioned, all ranks must call it.

        Args:
            sess: The session.
            save_path: The folder and the start of the file's name, as in ``"ckpt/model"``.
            global_step: A number to add to the name, or a variable or tensor that holds it.

        Returns:
            The checkpoint's path without ``.safetensors``, which ``restore`` takes.
        """
        _check_session(sess)
        text = os.fspath(save_path).removesuffix(folder.SUFFIX)
        if not (series := os.path.basename(text)):
            raise ArgumentError(f"{text!r} is a folder. Add a name, as in {text + 'model'!r}.")
        if global_step is not None:
            text += f"-{_step_number(sess, global_step)}"
        variables = self._variables(sess.graph)
        with partitions.gathered(variables.values()):
            if sess._comm.rank == 0:
                state = {name: each.state_dict() for name, each in self._state.items()}
                taken = snapshot.take(sess.graph, variables, state)
                folder.add(folder.file_of(text), taken, series, self._keep)
        return text

    def restore(self, sess: Session, save_path: PathLike) -> None:
        """Restore the variables, the random counters and the ``state``. All ranks must call it.

        Args:
            sess: The session.
            save_path: What ``save`` or ``latest_checkpoint`` returned, or the file's full name.

        Raises:
            CheckpointError: The file is damaged, lacks a variable, or has it in another shape.
                The message names the variable and both shapes, and nothing has changed.
        """
        _check_session(sess)
        variables = self._variables(sess.graph)

        def read() -> Archive:
            if save_path is None:
                raise ArgumentError(
                    "There is no checkpoint to restore: the path is None, which is what "
                    "latest_checkpoint gives for a folder without any."
                )
            stored = archive.verify(folder.file_of(save_path))
            self._check(folder.file_of(save_path), stored, variables)
            return stored

        with rendezvous.call(sess._comm, "Saver.restore") as ranks:
            stored = snapshot.outline(ranks, snapshot.on_rank_zero(ranks, read))
            assert stored is not None
            snapshot.assign(ranks, stored, list(variables.items()))
        snapshot.restore_random_counters(sess.graph, stored)
        for name, each in self._state.items():
            each.load_state_dict(snapshot.state_of(stored)[name])

    def _check(self, path: Path, stored: Archive, variables: Mapping[str, Variable]) -> None:
        missing = [name for name in variables if name not in stored.arrays]
        missing += [name for name in self._state if name not in (snapshot.state_of(stored) or {})]
        if missing:
            more = f" and {len(missing) - 3} more" * (len(missing) > 3)
            raise CheckpointError(
                f"{path} holds no {', '.join(map(repr, missing[:3]))}{more}."
                f"{checks.suggestion(missing[0], set(stored.arrays) - set(variables))} Build the "
                "graph as it was when it was saved, or pass var_list. Nothing was changed."
            )
        snapshot.check_fit(path, stored, list(variables.items()))


def latest_checkpoint(checkpoint_dir: PathLike) -> str | None:
    """Find the newest intact checkpoint in a folder. Rank 0 looks for all.

    A newer one that is damaged is reported and passed over.

    Args:
        checkpoint_dir: The folder.

    Returns:
        A path for ``Saver.restore``, or ``None`` if there is no checkpoint or no such folder.

    Raises:
        CheckpointError: All checkpoints in the folder are damaged.
    """

    def look() -> str | None:
        found = folder.newest(Path(checkpoint_dir))
        return None if found is None else str(found[0]).removesuffix(folder.SUFFIX)

    with rendezvous.call(comm.world(), "latest_checkpoint", rendezvous.Kind.READ) as ranks:
        return ranks.all_gather_object(snapshot.on_rank_zero(ranks, look))[0]


def _by_name(variables: Iterable[Variable] | Mapping[str, Variable]) -> dict[str, Variable]:
    is_named = isinstance(variables, Mapping)
    listed = list(variables.values() if isinstance(variables, Mapping) else variables)
    for each in listed:
        if not isinstance(each, Variable):
            raise ArgumentError(f"var_list must hold variables, got {each!r}.")
    names = list(map(str, variables)) if is_named else [variable.name for variable in listed]
    return dict(zip(names, listed, strict=True))


def _step_number(sess: Session, step: SupportsInt | Tensor) -> int:
    if isinstance(step, Variable):
        return int(step.numpy())
    return int(sess.run(step) if isinstance(step, Tensor) else step)


def _check_session(sess: object) -> None:
    if not isinstance(sess, Session):
        raise ArgumentError(f"The first argument is the session, got {sess!r}.")
