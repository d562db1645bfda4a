"""Formats, number types and names; and that a load which fails changes nothing."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import kelpdist as kd
from kelpdist import errors, layers
from kelpdist.comm.threads import run_on_threads
from tests.support.ranks import assert_identical

SHAPES = {"a.weight": (2, 2), "a.bias": (2,), "b.weight": (3, 2), "b.bias": (3,)}
ARRAYS = {k: np.arange(np.prod(s), dtype="float32").reshape(s) / 4 for k, s in SHAPES.items()}
LOADED = [array.T for array in ARRAYS.values()]


def build(first="a", classes=3):
    chain = [kd.Input([2]), layers.Dense(2, name=first), layers.Dense(classes, name="b")]
    return kd.Sequential(chain)


def as_json(arrays, path):
    nested = {}
    for key, array in arrays.items():
        nested.setdefault(key[0], {})[key[2:]] = array.tolist()
    path.write_text(json.dumps(nested))


def as_npz(arrays, path):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def as_bfloat16(arrays, path):
    torch, library = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    library.save_file({k: torch.tensor(v).bfloat16() for k, v in arrays.items()}, path)


WRITERS = {
    "safetensors": save_file,
    "float16": lambda arrays, path: save_file({k: np.half(v) for k, v in arrays.items()}, path),
    "bfloat16": as_bfloat16,
    "npz": lambda arrays, path: as_npz({k: v.astype(">f8") for k, v in arrays.items()}, path),
    "json": as_json,
}


def refusal(model, path, **options):
    before = model.get_weights()
    with pytest.raises(errors.CheckpointError) as caught:
        model.load_weights(path, **options)
    assert_identical(model.get_weights(), before)
    return str(caught.value)


@pytest.mark.parametrize("kind", WRITERS)
def test_format(kind, tmp_path):
    WRITERS[kind](ARRAYS, path := tmp_path / "weights")
    model = build()
    assert "layout='pytorch'" in refusal(model, path)
    model.load_weights(path, layout="PyTorch")
    assert_identical(model.get_weights(), LOADED)
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        assert "cut short" in refusal(model, path, layout="pytorch")


def test_all_problems_are_reported_at_once(tmp_path):
    arrays = ARRAYS | {"b.weight": np.ones((2, 3)), "b.bias": np.array([0, 1, 1e300])}
    arrays |= {"a.biass": arrays.pop("a.bias"), "a.weight": np.array(["text"])}
    as_npz(arrays, path := tmp_path / "weights")
    text = refusal(build(), path, layout="pytorch", names={"c": "d"}, skip="e", transposed="f")
    for part in (
        "'a.bias'. Did you mean 'a.biass'?",
        "ignore=):\n  'a.biass'",
        "'b.weight' has the shape (2, 3), and needs (3, 2)",
        "'a.weight' holds something other",
        "cannot hold 1e+300",
        "nothing:\n  'c'\n  'f'",
        "nothing:\n  'e'",
    ):
        assert part in text


class Marker:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def test_pickles_are_never_read(tmp_path):
    model, path = build(), tmp_path / "weights"
    path.write_bytes(pickle.dumps(Marker()))
    assert "is a pickle" in refusal(model, path, layout="pytorch")
    with zipfile.ZipFile(path, "w") as members:
        members.writestr("archive/data.pkl", pickle.dumps(Marker()))
    assert "is a pickle" in refusal(model, path)
    as_npz(ARRAYS | {"a.bias": np.array([Marker()] * 2)}, path)
    assert "pickled objects" in refusal(model, path, layout="pytorch")
    as_npz(ARRAYS | {"updater/state": np.array([Marker()])}, path)
    model.load_weights(path, layout="pytorch", ignore=["updater"])


def test_a_new_head_other_names_and_a_transposed_kernel(tmp_path):
    save_file({f"net.{key}": array for key, array in ARRAYS.items()}, path := tmp_path / "weights")
    model = build("first", classes=5)
    head = model.get_weights()[2:]
    options = {"names": {"first": "net.a"}, "skip": ["b"], "transposed": ["*.a.weight"]}
    assert "'net.b.bias'" in refusal(model, path, layout="pytorch", **options)
    model.load_weights(path, layout="pytorch", ignore=["net.b"], **options)
    assert_identical(model.get_weights(), [ARRAYS["a.weight"], ARRAYS["a.bias"], *head])


def test_layers_of_one_name_are_refused(tmp_path):
    save_file({k: v for k, v in ARRAYS.items() if k < "b"}, path := tmp_path / "weights")
    model = kd.Sequential([kd.Input([2]), layers.Dense(2, name="a"), layers.Dense(2, name="a")])
    assert "several layers" in refusal(model, path, layout="pytorch")


def test_our_own_files_by_name(tmp_path):
    (saved := build()).save(path := tmp_path / "model")
    with kd.Graph().as_default():
        kd.set_seed(1)
        model = build(classes=5)
    assert "kelpdist wrote" in refusal(model, path, layout="pytorch")
    model.load_weights(path, layout="keras", names={"*": "sequential/*"}, skip="b", ignore="*/b")
    assert_identical(model.get_weights()[:2], saved.get_weights()[:2])


def test_an_epsilon_left_at_its_default_is_pointed_out(tmp_path, capsys):
    save_file({"n.weight": np.ones(2), "n.bias": np.ones(2)}, path := tmp_path / "weights")
    model = kd.Sequential([kd.Input([2]), layers.LayerNormalization(name="n")])
    model.load_weights(path, layout="pytorch")
    assert "'n' has epsilon=0.001" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "torch"},
        {"skip": ["a"]},
        {"layout": "keras", "names": ["a"]},
        {"layout": "keras", "names": {"a": "*"}},
        {"layout": "keras", "ignore": [1]},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(errors.ArgumentError):
        build().load_weights("weights", **options)


def test_rank_zero_reads_for_all(tmp_path, monkeypatch):
    save_file(ARRAYS, path := tmp_path / "weights")
    read, readers = kd.checkpoint.foreign.formats.read, []

    def spy(*arguments):
        readers.append(kd.rank())
        return read(*arguments)

    def program():
        model = build()
        assert "Missing" in refusal(model, path, layout="chainer")
        model.load_weights(path, layout="pytorch")
        return model.get_weights()

    monkeypatch.setattr("kelpdist.checkpoint.foreign.formats.read", spy)
    assert_identical(run_on_threads(program, 3), [LOADED] * 3)
    assert readers == [0, 0]
