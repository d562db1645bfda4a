"""Saving and restoring pass the variables on in pieces, and copy none of them whole."""

import tracemalloc
from contextlib import ExitStack

import numpy as np
import pytest
from safetensors.numpy import load_file

import kelpdist as kd
from kelpdist import comm, errors
from kelpdist.checkpoint import archive, safetensors_file
from kelpdist.comm.threads import run_on_threads
from kelpdist.memory.streaming import Streamed
from tests.support.ranks import assert_identical

ROWS, WIDTH = 20_011, 50


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("kelpdist.memory.streaming.PIECE_BYTES", 2**16)


def test_the_library_reads_what_we_write(tmp_path):
    values = np.random.default_rng(0).integers(0, 100, (301, 77))
    arrays = {kind: values.astype(kind) for kind in ("?", "u1", "i2", "f2", ">f4", "f8", "u8")}
    arrays |= {"strided": values.T[::2], "scalar": np.array(2.5), "none": values[:0], "é\n": values}
    archive.write(tmp_path / "file", archive.Archive(arrays, {}))
    for stored in load_file(tmp_path / "file"), archive.read(tmp_path / "file").arrays:
        assert stored.keys() == arrays.keys()
        for name, array in arrays.items():
            assert stored[name].dtype.name == array.dtype.name
            assert np.array_equal(stored[name], array)


def test_an_array_that_changes_meanwhile_leaves_an_intact_file(tmp_path):
    draw = np.random.default_rng(0).random
    changing = Streamed((ROWS,), np.dtype(float), lambda start, stop: draw(stop - start))
    archive.write(tmp_path / "file", archive.Archive({"x": changing}, {}))
    assert archive.read(tmp_path / "file").arrays["x"].shape == (ROWS,)


def table_model(partitioned, rows=ROWS):
    layer = kd.layers.Embedding(rows, WIDTH, partitioned=partitioned)
    model = kd.Sequential([kd.Input([], "int64"), layer])
    model.compile(kd.optimizers.Adam(lazy=True), "mse")
    data = np.arange(8) * 2500, np.ones((8, WIDTH))
    return model, lambda *callbacks: model.fit(*data, verbose=0, callbacks=callbacks)


@pytest.mark.parametrize(
    ("machines", "partitioned"),
    [([0], False), ([0, 0], False), ([0, 1, 1], False), ([0, 0, 1], True)],
    ids=str,
)
@pytest.mark.slow
def test_no_variable_is_copied(machines, partitioned, tmp_path):
    rows = 3 * ROWS  # Python itself now and then takes 2 MB at once, whatever the table's size.

    def on_rank_zero(action):
        comm.world().all_gather_object(None)
        return comm.world().all_gather_object(action() if kd.rank() == 0 else None)[0]

    def program():
        model, fit = table_model(partitioned, rows)
        fit()
        on_rank_zero(tracemalloc.start)
        fit(kd.callbacks.Checkpoint(tmp_path / "fit"))
        kd.Saver().save(session := kd.Session(), tmp_path / "loop/model")
        model.save(tmp_path / "model")
        model.save_weights(tmp_path / "weights")
        peak = on_rank_zero(lambda: tracemalloc.get_traced_memory()[1])
        saved = kd.fingerprint()
        pages = [] if partitioned else [model.weights[0].storage.pages]
        sharers = [each.sharers for each in pages]
        for restore in (
            lambda: kd.Saver().restore(session, kd.latest_checkpoint(tmp_path / "loop")),
            lambda: (
                fit(kd.callbacks.Checkpoint(tmp_path / "fit")),
                model.load_weights(tmp_path / "model"),
            ),
        ):
            fit()
            on_rank_zero(tracemalloc.reset_peak)
            restore()
            peak = max(peak, on_rank_zero(lambda: tracemalloc.get_traced_memory()[1]))
            assert [each.sharers for each in pages] == sharers
            assert kd.fingerprint() == saved
        return peak

    with kd.Graph().as_default():  # So that imports and first uses do not count.
        table_model(False)[1](kd.callbacks.Checkpoint(tmp_path / "first"))
    try:
        assert max(run_on_threads(program, len(machines), machines=machines)) < rows * WIDTH * 4 / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_file_that_fails_halfway_leaves_the_ranks_in_step(partitioned, tmp_path, monkeypatch):
    def fail_halfway(pieces):
        yield next(pieces)
        raise OSError(28, "No space left on device")

    def cut_short(path):
        stored = verify(path)
        path.write_bytes(b"")
        return stored

    def program():
        model, fit = table_model(partitioned)
        fit()
        with ExitStack() as stack:
            if kd.rank() == 0:
                patch = stack.enter_context(monkeypatch.context())
                patch.setattr(Streamed, "pieces", lambda self: fail_halfway(pieces(self)))
                stack.enter_context(pytest.raises(errors.CheckpointError, match="No space"))
            model.save_weights(tmp_path / "weights")
        model.save_weights(tmp_path / "weights")
        with pytest.raises(errors.CheckpointError, match="cut short meanwhile"):
            model.load_weights(tmp_path / "weights")

    verify, pieces = archive.verify, Streamed.pieces
    monkeypatch.setattr(archive, "verify", cut_short)
    run_on_threads(program, 2)


def test_a_checkpoint_may_be_deleted_while_it_is_read(tmp_path):
    archive.write(tmp_path / "file", archive.Archive({"x": np.arange(ROWS)}, {}))
    array = safetensors_file.Reader(tmp_path / "file").array("x", np.dtype("i8"))
    (tmp_path / "file").unlink()
    assert_identical(np.asarray(array), np.arange(ROWS))


def test_only_rank_zero_makes_the_initial_value_of_a_large_variable():
    def program():
        made = []
        variable = kd.Variable(
            kd.ops.variables.Recipe(
                (ROWS,), np.dtype(float), lambda: made.append(1) or np.arange(ROWS, dtype=float)
            )
        )
        assert_identical(kd.Session().run(variable), np.arange(ROWS, dtype=float))
        return len(made), variable.storage.pages.sharers is comm.world()

    assert run_on_threads(program, 4, machines=[0, 0, 1, 1]) == [(1, True)] + [(0, True)] * 3
