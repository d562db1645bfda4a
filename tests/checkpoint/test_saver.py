import itertools
import os
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import kelpdist as kd
from kelpdist import errors
from kelpdist.checkpoint import archive
from kelpdist.comm.threads import run_on_threads
from tests.support.ranks import assert_close, assert_identical

DATA = np.random.default_rng(0).normal(size=(20, 3))


def training(path, stop_at=None, device="numpy"):
    """A loop of one's own, which resumes if it can."""
    with kd.Graph().as_default(), kd.Session(device=device) as sess:
        x = kd.placeholder("float64", [None, 3])
        loss = kd.reduce_sum(kd.square(kd.dropout(kd.layers.Dense(3)(x), 0.3) - x))
        optimizer = kd.optimizers.Adam(lambda step: 0.1 / kd.cast(step + 1, "float64"))
        train = optimizer.minimize(loss)
        loader = kd.data.DataLoader(kd.data.ArrayDataset(DATA), 6, shuffle=True)
        saver = kd.Saver(state={"loader": loader})
        if latest := kd.latest_checkpoint(path):
            saver.restore(sess, latest)
        for _ in range(loader.epoch, 3):
            for (rows,) in loader:
                sess.run(train, {x: rows})
                if optimizer.iterations.numpy() == stop_at:
                    return saver.save(sess, path / "model", optimizer.iterations)
        return [variable.numpy() for variable in kd.global_variables()]


@pytest.mark.parametrize("stop_at", [1, 4, 6, 12])
def test_a_resumed_loop_goes_on_exactly(stop_at, tmp_path):
    expected = training(tmp_path)
    assert training(tmp_path, stop_at) == str(tmp_path / f"model-{stop_at}")
    assert_identical(training(tmp_path), expected)


@pytest.mark.on_opencl
def test_rank_count_and_device_may_change(tmp_path, device):
    expected = training(tmp_path)
    run_on_threads(lambda: training(tmp_path, stop_at=6), 4)
    for result in run_on_threads(lambda: training(tmp_path, device=device), 3):
        assert_close(result, expected)


@pytest.fixture
def sess():
    return kd.Session(device="numpy")


def names(folder):
    return sorted(path.stem for path in folder.glob("*.safetensors"))


def test_the_latest_are_kept_even_when_steps_start_over(sess, tmp_path):
    kd.Variable(1.0)
    kd.Saver().save(sess, tmp_path / "best")
    for step in (8, 9, 10, 1):
        kd.Saver(max_to_keep=2).save(sess, tmp_path / "m[1]", step)
    assert names(tmp_path) == ["best", "m[1]-1", "m[1]-10"]
    assert kd.latest_checkpoint(tmp_path) == str(tmp_path / "m[1]-1")
    kd.Saver().save(sess, tmp_path / "best")
    assert kd.latest_checkpoint(tmp_path) == str(tmp_path / "best")
    (tmp_path / "checkpoints.json").unlink()
    assert kd.latest_checkpoint(tmp_path) == str(tmp_path / "m[1]-10")
    assert kd.latest_checkpoint(tmp_path / "nowhere") is None


def test_a_checkpoint_is_plain_safetensors_that_others_may_read(sess, tmp_path):
    kd.Variable([1.0, 2.0], name="w")
    path = kd.Saver().save(sess, tmp_path / "model") + ".safetensors"
    assert load_file(path)["w"].tolist() == [1, 2]
    (tmp_path / "plain").touch()
    assert os.stat(path).st_mode == (tmp_path / "plain").stat().st_mode


def test_the_wrong_model_is_named_and_nothing_changes(sess, tmp_path):
    first, second = kd.Variable([1.0], name="first"), kd.Variable([1.0, 2.0], name="second")
    path = kd.Saver().save(sess, tmp_path / "model")
    first.set_value([7])
    wide, whole = kd.Variable(np.zeros(3, "float32"), name="wide"), kd.Variable([0, 0])
    for chosen, message in [
        ({"first": first, "second": wide}, r"'wide'.*shape \(3,\).*'second'.*shape \(2,\)"),
        ({"first": first, "second": whole}, "type int32.*type float32"),
        ({"first": first, "secnod": second}, "holds no 'secnod'. Did you mean 'second'"),
    ]:
        with pytest.raises(errors.CheckpointError, match=message):
            kd.Saver(chosen).restore(sess, path)
        assert first.numpy() == 7
    with pytest.raises(errors.ArgumentError, match="the path is None"):
        kd.Saver().restore(sess, None)


def test_foreign_and_newer_files_are_told_apart(tmp_path, monkeypatch):
    save_file({"a": np.zeros(1)}, tmp_path / "foreign")
    with pytest.raises(errors.CheckpointError, match="kelpdist did not write it"):
        kd.load_model(tmp_path / "foreign")
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", archive.VERSION + 1)
        archive.write(tmp_path / "newer", archive.Archive({}, {}))
    with pytest.raises(errors.CheckpointError, match="Upgrade kelpdist"):
        kd.load_model(tmp_path / "newer")


def damaged_copies(original, count):
    choose = np.random.default_rng(0)
    header_end = 8 + int.from_bytes(original[:8], "little")
    for kind in itertools.islice(itertools.cycle(range(6)), count):
        data = bytearray(original)
        at = int(choose.integers(header_end if kind % 2 else len(data)))
        if kind == 0:
            del data[at:]
        elif kind in (1, 2):
            data[at] ^= 1 << choose.integers(8)
        elif kind == 3:
            data[:8] = int(2 ** choose.uniform(0, 63)).to_bytes(8, "little")
        elif kind == 4:
            data[at : at + 64] = choose.bytes(64)
        else:  # Well-formed, but with a huge size or offset.
            digits = [n for n in range(8, header_end) if chr(data[n]).isdigit()]
            at = digits[choose.integers(len(digits))]
            data[at:at] = b"99999999999"
            data[:8] = (header_end + 3).to_bytes(8, "little")
        yield bytes(data)


@pytest.mark.slow
def test_any_damage_gives_a_clear_error_in_bounded_memory(sess, tmp_path):
    model = kd.Sequential([kd.Input([3]), kd.layers.Dense(20)])
    model.save(tmp_path / "model")
    checkpoint = tmp_path / "ckpt/step-1.safetensors"
    kd.Saver().save(sess, checkpoint)
    weights = model.get_weights()
    readers = {
        tmp_path / "model": [kd.load_model, model.load_weights],
        checkpoint: [
            lambda p: kd.Saver().restore(sess, p),
            lambda p: kd.latest_checkpoint(p.parent),
        ],
    }
    tracemalloc.start()
    for path, functions in readers.items():
        for data in damaged_copies(path.read_bytes(), 300):
            path.write_bytes(data)
            for read in functions:
                with pytest.raises(errors.CheckpointError, match=path.name):
                    read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**24
    assert_identical(model.get_weights(), weights)


def test_a_damaged_index_is_announced_and_passed_over(sess, tmp_path, capsys):
    kd.Variable(1.0)
    for step in (9, 10):
        kd.Saver().save(sess, tmp_path / "model", step)
    for text in ('{"version": 1, "checkp', "[]", '{"version": 1, "checkpoints": [[], "../x"]}'):
        (tmp_path / "checkpoints.json").write_text(text)
        assert kd.latest_checkpoint(tmp_path).endswith("model-10")
        assert "checkpoints go by their numbers" in capsys.readouterr().err


def test_a_checkpoint_that_was_copied_in_is_announced_or_used(sess, tmp_path, capsys):
    kd.Variable(1.0)
    listed = tmp_path / "model-1.safetensors"
    kd.Saver().save(sess, tmp_path / "model", 1)
    (tmp_path / "model-7.safetensors").write_bytes(listed.read_bytes())
    assert kd.latest_checkpoint(tmp_path).endswith("model-1")
    assert "To use model-7.safetensors instead" in capsys.readouterr().err
    listed.write_bytes(b"")
    assert kd.latest_checkpoint(tmp_path).endswith("model-7")
