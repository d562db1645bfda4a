import gzip
import struct

import numpy as np
import pytest

from kelpdist import intake
from kelpdist.errors import ArgumentError, DataError
from tests.intake.samples import everything

RNG = np.random.default_rng(0)
X = RNG.normal(1e7, [1, 5, 0.1], (30, 3))
Y = np.arange(30) % 3
PIXELS = RNG.integers(256, size=(30, 8, 9), dtype=np.uint8)


def standardized(x):
    return np.nan_to_num((x - np.nanmean(x, 0)) / np.nanstd(x, 0))


def test_npz(tmp_path):
    x = X.copy()
    x[2, 1] = np.nan
    names = np.array(["ant", "bee", "cat"])[Y]
    np.savez_compressed(tmp_path / "a.npz", x_train=x, y_train=names, x_test=x[:4], y_test=Y[:4])
    data = intake.read_training(tmp_path / "a.npz", targets=["y_train"], split=0)
    np.testing.assert_allclose(everything(data.train), standardized(x), atol=1e-4)
    assert data.preparation.restore(data.train.targets)["y_train"].tolist() == names.tolist()
    np.savez(tmp_path / "b.npz", x[:5])
    new = intake.read_examples(tmp_path / "b.npz", data.preparation)
    np.testing.assert_array_equal(everything(new), everything(data.train)[:5])
    assert new.targets is None


def test_one_hot_and_several_targets(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, hot=np.eye(3)[Y], pair=X[:, :2])
    hot = intake.read_training(tmp_path / "a.npz", targets=["hot"], split=0)
    assert hot.train.targets.tolist() == Y.tolist()
    pair = intake.read_training(tmp_path / "a.npz", targets=["pair"], split=0)
    np.testing.assert_allclose(
        pair.preparation.decode(pair.train.targets)["pair[1]"], X[:, 1], 1e-12
    )


@pytest.mark.parametrize(
    "names", ["x_train y_train x_test y_test", "train train_labels test test_labels"]
)
def test_npy_files_find_their_targets(names, tmp_path):
    paths = [tmp_path / f"{name}.npy" for name in names.split()]
    for path, array in zip(paths, [np.asfortranarray(X), Y, X[4:9], Y[4:9]], strict=True):
        np.save(path, array)
    data = intake.read_training(paths[0], targets=[paths[1].name], validation=paths[2])
    assert data.validation.targets.tolist() == Y[4:9].tolist()
    np.testing.assert_allclose(everything(data.validation), standardized(X)[4:9], atol=1e-4)


def test_an_npy_file_is_mapped(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    data = intake.read_training(tmp_path / "x.npy", split=0)
    np.load(tmp_path / "x.npy", mmap_mode="r+")[3] = 255
    assert (data.train.inputs([3]) == 1).all()


def test_a_column_as_the_target(tmp_path):
    np.save(tmp_path / "a.npy", np.column_stack([X[:, 0], Y, X[:, 1:]]))
    data = intake.read_training(tmp_path / "a.npy", targets=["2"], ignore=["3"], split=0)
    assert data.train.targets.tolist() == Y.tolist()
    np.save(tmp_path / "b.npy", X)
    for name in ("a.npy", "b.npy"):
        new = intake.read_examples(tmp_path / name, data.preparation)
        np.testing.assert_allclose(everything(new), standardized(X)[:, [0, 2]], atol=1e-4)
        assert (new.targets is None) == (name == "b.npy")


def test_idx(tmp_path):
    for part in ("train", "t10k"):
        for name, array in (("images-idx3", PIXELS), ("labels-idx1", Y.astype(np.uint8))):
            head = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(
                gzip.compress(head + array.tobytes())
            )
    data = intake.read_training(
        tmp_path / "train-images-idx3-ubyte.gz",
        targets=["train-labels-idx1-ubyte.gz"],
        validation=tmp_path / "t10k-images-idx3-ubyte.gz",
    )
    assert data.preparation.is_pictures and data.preparation.in_unit_range
    np.testing.assert_allclose(everything(data.validation), PIXELS[..., None] / 255, 1e-6)
    assert data.validation.targets.tolist() == Y.tolist()


def test_channels_are_moved_last(tmp_path):
    pictures = RNG.random((4, 3, 8, 9), np.float32)
    np.save(tmp_path / "x.npy", pictures)
    x = everything(intake.read_training(tmp_path / "x.npy", split=0).train)
    np.testing.assert_array_equal(x, pictures.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y.astype(object)}, "pickles"),
        ({"x": X, "y": Y[:5]}, r"the shape \(5,\).* each of 30 examples"),
        ({"a": X, "b": X, "y": Y}, "Cannot tell which array"),
        ({"x": X, "z": Y}, "has no array 'y'"),
        ({"x": X.astype(str), "y": Y}, "where numbers are needed"),
        ({"x": np.where(X[6, 1] == X, np.inf, X), "y": Y}, "row 7: input 2 is infinite"),
    ],
)
def test_bad_archives(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises((ArgumentError, DataError), match=message):
        intake.read_training(tmp_path / "a.npz", targets=["y"], split=0)


def test_bad_npy_files(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    preparation = intake.read_training(path).preparation
    np.save(path, X.T)
    with pytest.raises(DataError, match=r"shape \(30,\), but the model was trained on \(3,\)"):
        intake.read_examples(path, preparation)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match="cut short"):
        intake.read_training(path)
    np.save(path, X.astype(object))
    with pytest.raises(DataError, match="pickles"):
        intake.read_training(path)
