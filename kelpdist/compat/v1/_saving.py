"""``tf.train.Saver``, with TensorFlow's arguments. The files are kelpdist's own."""

from typing import Any, NamedTuple

from kelpdist import ops
from kelpdist.checkpoint import saver
from kelpdist.checkpoint.archive import PathLike
from kelpdist.compat.v1._arguments import refuse
from kelpdist.errors import GraphError
from kelpdist.graph.sites import user_site
from kelpdist.runtime.session import Session

_NEVER_HOURS = 10000.0


class Saver(saver.Saver):
    """As in TensorFlow, it covers the variables that exist when it is made."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = _NEVER_HOURS,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        refuse(
            "Saver",
            reshape=reshape,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours < _NEVER_HOURS,
            saver_def=saver_def,
            builder=builder,
            defer_build=defer_build,
            pad_step_number=pad_step_number,
        )
        var_list = ops.global_variables() if var_list is None else var_list
        if not var_list and not allow_empty:
            raise GraphError(f"At {user_site()}: there are no variables to save. Build them first.")
        super().__init__(var_list, max_to_keep=max_to_keep)

    def save(
        self,
        sess: Session,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str:
        refuse("Saver.save", latest_filename=latest_filename, write_state=not write_state)
        return super().save(sess, save_path, global_step)


class CheckpointState(NamedTuple):
    model_checkpoint_path: str


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    refuse("latest_checkpoint", latest_filename=latest_filename)
    return saver.latest_checkpoint(checkpoint_dir)


def get_checkpoint_state(
    checkpoint_dir: PathLike, latest_filename: str | None = None
) -> CheckpointState | None:
    latest = latest_checkpoint(checkpoint_dir, latest_filename)
    return None if latest is None else CheckpointState(latest)
