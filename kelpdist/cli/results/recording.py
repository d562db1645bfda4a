"""The callback that writes a run's config, model and pictures."""

import importlib.util
import json
import logging
from pathlib import Path

import numpy as np

from kelpdist import comm, console, files
from kelpdist.cli.job import config
from kelpdist.cli.job.assembly import Job
from kelpdist.cli.job.data_sets import BuiltInExamples, Examples
from kelpdist.cli.results import pictures, scores
from kelpdist.cli.results.run_folder import CONFIG
from kelpdist.cli.results.trained import MODEL
from kelpdist.intake.options import RECONSTRUCTION
from kelpdist.training.callbacks import EarlyStopping, JSONLogger
from kelpdist.training.callbacks.base import Callback, Logs
from kelpdist.training.overview import figures

_MOST_TARGETS_SHOWN = 10


class Recording(Callback):
    """It comes last among the callbacks, and writes while ``fit`` holds the folder's lock."""

    def __init__(
        self, folder: Path, job: Job, log: JSONLogger, watcher: EarlyStopping | None
    ) -> None:
        self._folder, self._job, self._log, self._watcher = folder, job, log, watcher

    def _resume(self) -> None:
        """Only now is it certain that the job will not be refused."""
        if comm.rank() == 0:
            files.remove_leftovers(self._folder)
            config.write(self._folder / CONFIG, self._job.options)

    def on_train_end(self, logs: Logs) -> None:
        trained, held_out, watcher = self._job.trained, self._job.data.validation, self._watcher
        trained.save(self._folder / MODEL)
        if self.model.stop_training and watcher is not None:
            console.print(f"stopped early: no better val_loss in {watcher.patience} epochs")
        kept = watcher.best_epoch + 1 if watcher is not None and watcher.best_weights else None
        if kept is not None:
            console.print(f"kept the model of epoch {kept}, which has the lowest val_loss")
        measured = [] if held_out is None else scores.measure(trained, held_out.labelled())
        for score in measured[:_MOST_TARGETS_SHOWN]:
            about = f" of {score.target}" if score.target else ""
            console.print(f"validation{about}: {figures(score.figures())}")
        self._show_reconstructions(self._job.data.train if held_out is None else held_out)
        if comm.rank() == 0:
            self._draw(measured, kept)

    def _show_reconstructions(self, examples: Examples) -> None:
        trained, preparation = self._job.trained, self._job.data.preparation
        are_pixels = preparation.is_pictures and preparation.in_unit_range
        if preparation.task != RECONSTRUCTION or not are_pixels:
            return
        labels = examples.labels if isinstance(examples, BuiltInExamples) else None
        x = examples.inputs(pictures.a_few(len(examples), labels), trained.takes_vectors)
        pairs = np.stack([x, self.model.predict(x)]).reshape(2, -1, *preparation.input_shape)
        pictures.save_reconstructions(self._folder / "reconstructions.png", *pairs)

    def _draw(self, measured: list[scores.Score], kept: int | None) -> None:
        if importlib.util.find_spec("matplotlib") is None:
            console.notice("No charts were drawn. For them, pip install matplotlib.")
            return
        logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It announces its font cache.
        from kelpdist.cli.results import charts

        charts.save_curves(self._folder / "loss.png", list(map(json.loads, self._log.lines)), kept)
        if measured:
            charts.save_scores(self._folder, measured)
