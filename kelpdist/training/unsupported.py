"""Keras's arguments that models and callbacks lack, and what to do in their place."""

from kelpdist.nn.unsupported import Advice, Unless

_COMPILED = "Leave it out: every step is compiled, and is one native call."
_WORKERS = "Pass a kd.data.DataLoader with num_workers."
_LOADING: Advice = {
    "workers": Unless((0, 1), _WORKERS),
    "use_multiprocessing": _WORKERS,
    "max_queue_size": Unless((10,), _WORKERS),
}

COMPILE: Advice = {
    "weighted_metrics": "Pass them as metrics, to which the sample weights apply.",
    "run_eagerly": "To see values within a step, use kd.debug_print.",
    "steps_per_execution": Unless((1, "auto"), _COMPILED),
    "jit_compile": Unless((True, False, "auto"), _COMPILED),
    "auto_scale_loss": Unless((True, False), "Leave it out: no precision here needs scaling."),
    "sample_weight_mode": Unless(("temporal",), "Leave it out: the weights' shape tells."),
}
FIT: Advice = {
    **_LOADING,
    "validation_freq": Unless((1,), "Call evaluate from a callback's on_epoch_end."),
}
EVALUATE: Advice = {**_LOADING, "callbacks": "Only fit calls callbacks. Act on the result."}
PREDICT: Advice = {**EVALUATE, "steps": "Pass itertools.islice(batches, steps)."}

SAVE: Advice = {
    "overwrite": Unless((True,), "A file is always replaced. Test whether it exists first."),
    "include_optimizer": "To keep the optimizer's state, use kd.callbacks.Checkpoint.",
    **dict.fromkeys(
        ("save_format", "zipped", "max_shard_size"),
        "It is one safetensors file. For other programs, use kd.onnx.export.",
    ),
}
LOAD_WEIGHTS: Advice = {
    "by_name": "Pass layout='keras', which matches by name.",
    "skip_mismatch": "Pass layout='keras', and name those layers in skip=.",
}
LOAD_MODEL: Advice = {
    "custom_objects": "Leave it out: a saved model needs none of your code.",
    "safe_mode": Unless((True, False), "Leave it out: no code from the file is ever run."),
}
SUMMARY: Advice = {
    "expand_nested": "Call summary on the inner model.",
    "show_trainable": "The last line counts the trainable weights; layer.trainable tells each.",
    **dict.fromkeys(("line_length", "positions"), "The table is as wide as it needs to be."),
    "layer_range": "Call summary on a model of those layers.",
    "print_fn": "Capture the table with contextlib.redirect_stdout.",
}

EARLY_STOPPING: Advice = {"baseline": "Set model.stop_training from a callback of your own."}
_EVERY = "To save every so many steps, use kd.callbacks.Checkpoint(every=...)."
MODEL_CHECKPOINT: Advice = {
    "save_freq": Unless(("epoch",), _EVERY),
    "period": Unless((1,), _EVERY),
    "initial_value_threshold": "Set the callback's attribute best.",
}
_SUMMARIES = Unless((0,), "Write it with kd.summary.FileWriter, from a callback of your own.")
_TABLES = Unless((0,), "Save the table with numpy.")
_TIMES = Unless((0,), "Use kd.callbacks.Timing.")
TENSOR_BOARD: Advice = {
    **dict.fromkeys(("histogram_freq", "write_images"), _SUMMARIES),
    **dict.fromkeys(("embeddings_freq", "embeddings_metadata"), _TABLES),
    **dict.fromkeys(("profile_batch", "write_steps_per_second"), _TIMES),
}
SCHEDULER: Advice = {"verbose": Unless((0,), "The rate is in the logs, as learning_rate.")}
