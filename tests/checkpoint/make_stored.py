"""Writes the files in stored/, which every later kelpdist must still read.

Run `python -m tests.checkpoint.make_stored NAME` for a new format version or new ops, with a new
name. Never write an existing folder anew.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

import kelpdist as kd
from kelpdist.graph.traversal import topological
from tests.support import layer_table, op_table

STORED = Path(__file__).with_name("stored")
X = np.sin(np.arange(30.0)).reshape(10, 3)


def fit(folder, epochs, stop_at=None):
    class Stop(kd.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs):
            if self.model.optimizer.iterations.numpy() == stop_at:
                raise InterruptedError

    chain = [kd.layers.Dense(2), kd.layers.BatchNormalization(), kd.layers.Dropout(0.3)]
    model = kd.Sequential(chain, dtype="float64")
    model.compile(kd.optimizers.Adam(0.1), "mse", device="numpy")
    watchers = [
        kd.callbacks.EarlyStopping("loss", patience=9, restore_best_weights=True),
        kd.callbacks.ReduceLROnPlateau("loss", patience=1),
        kd.callbacks.Checkpoint(folder, every=1, max_to_keep=1),
    ]
    history = model.fit(X, X[:, :2], 4, epochs, 0, [*watchers, Stop()], shuffle=False)
    return [np.array(history.history["loss"]), *model.get_weights()]


def own_loop():
    x, w = kd.placeholder("float64", [None, 3]), kd.Variable(np.ones(3), name="w")
    train = kd.optimizers.Adam(0.1).minimize(kd.reduce_sum(kd.square(kd.dropout(x * w, 0.3))))
    loader = kd.data.DataLoader(kd.data.ArrayDataset(X), 4)
    sess, saver = kd.Session(device="numpy"), kd.Saver(state={"loader": loader})
    return sess, saver, (sess.run([train, w], {x: rows})[1] for (rows,) in loader)


def storable_rows():
    """For each row of the shared tables: its outputs, its feeds and the primitives in between."""
    rows = [row for module in op_table.families().values() for row in module.ROWS]
    built = [row.graph("float64")[::2] for row in rows]
    built += [r.build("float64")[1:] for m in layer_table.families().values() for r in m.ROWS]
    return [(ys, fed, {node.primitive.name for node in topological(ys)}) for ys, fed in built]


def outputs_of(path, inputs):
    with kd.Graph().as_default():
        model = kd.load_model(path)
        fed = dict(zip(model.inputs, inputs, strict=True))
        return kd.Session(device="numpy").run(model.outputs, fed)


def make(folder):
    folder.mkdir()
    with kd.Graph().as_default():
        outputs, feeds, covered = [], {}, set()
        for ys, fed, used in sorted(storable_rows(), key=lambda row: len(topological(row[0]))):
            if used - covered:
                outputs, feeds, covered = [*outputs, *ys], feeds | fed, covered | used
        kd.Model(list(feeds), outputs).save(folder / "model.safetensors")
    expected = {"inputs": list(feeds.values())}
    expected["outputs"] = outputs_of(folder / "model.safetensors", expected["inputs"])

    with kd.Graph().as_default():
        sess, saver, steps = own_loop()
        next(steps)
        saver.save(sess, folder / "saver/model", 1)
        expected["saver"] = list(steps)
    with kd.Graph().as_default(), contextlib.suppress(InterruptedError):
        fit(folder / "fit", 3, stop_at=4)
    (folder / "fit/.lock").unlink(missing_ok=True)
    with kd.Graph().as_default(), tempfile.TemporaryDirectory() as scratch:
        expected["fit"] = fit(scratch, 3)
    flat = {f"{kind} {at:03}": x for kind in expected for at, x in enumerate(expected[kind])}
    np.savez_compressed(folder / "expected.npz", **flat)


if __name__ == "__main__":
    make(STORED / sys.argv[1])
