"""Nothing is skipped or guessed, and a file is not trusted."""

import dis
import inspect
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import kelpdist as kd
from kelpdist.errors import CheckpointError, UnsupportedError
from kelpdist.onnx.importing.converters import CONTEXT, CONVERTERS
from tests.onnx.importing.graphs import model_of, normal
from tests.support.ranks import assert_close

DENSE = "(float[batch, 3] x) => (float[batch, 2] y) { y = MatMul(x, w) }"


def test_one_error_lists_everything_even_behind_an_unsupported_node():
    proto = model_of(
        """(float[1, 1, 4, 4] x, float16[2] half, int64[1] axes) => (float[] y, int64[] places) {
            pooled, places = MaxPool <kernel_shape = [2, 2]> (x)
            total = ReduceSum(x, axes)
            a = NonZero(x)
            b = NonZero(a)
            c = acme.Relu(b)
            d = Relu <slope = 0.1> (c)
            e = Resize <mode = "cubic", antialias = 1> (d, "", w)
            f = Cast <to = 16> (e)
            g = Sigmoid(f, x)
            y = Add(g, wide)
        }""",
        w=normal(4),
        wide=np.ones(2, "uint64"),
    )
    with pytest.raises(UnsupportedError) as raised:
        kd.onnx.load(proto)
    assert [line.strip() for line in str(raised.value).splitlines()[1:-1]] == [
        "input: the number type float16 (at 'half')",
        "initializer: the number type uint64 (at 'wide')",
        "MaxPool: its output number 2 (at 'pooled')",
        "ReduceSum: an input 'axes' that is not constant (at 'total')",
        "NonZero: this operator (at 'a' and 1 more)",
        "Relu: this operator of the domain acme (at 'c')",
        "Relu: the attribute slope (at 'd')",
        "Resize: mode='cubic' (at 'e')",
        "Resize: antialias=1 (at 'e')",
        "Cast: the number type bfloat16 (at 'f')",
        "Sigmoid: its input number 2 (at 'g')",
    ]


def test_a_refused_model_leaves_no_variables():
    with pytest.raises(UnsupportedError):
        kd.onnx.load(model_of(DENSE.replace("}", "z = NonZero(y) }"), w=normal(3, 2)))
    assert not kd.global_variables()


@pytest.mark.parametrize(("operator", "opset"), [("Softmax", 9), ("Relu", 1000)])
def test_an_opset_that_may_mean_something_else_is_refused(operator, opset):
    with pytest.raises(UnsupportedError, match=f"{operator}: this operator in opset {opset}"):
        kd.onnx.load(model_of(f"(float[2] x) => (float[2] y) {{ y = {operator}(x) }}", opset))


@pytest.mark.parametrize("operator", CONVERTERS)
def test_a_converter_reads_all_that_it_takes_and_takes_only_what_onnx_defines(operator):
    function = CONVERTERS[operator].function
    read = set(function.__code__.co_cellvars)
    for step in dis.get_instructions(function):
        if step.opname.startswith(("LOAD_FAST", "DELETE_FAST", "STORE_FAST_LOAD")):
            read.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    assert read >= set(inspect.signature(function).parameters)
    if onnx.defs.onnx_opset_version() >= 29:
        schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.name == operator]
        defined = {name for schema in schemas for name in schema.attributes}
        assert set(CONVERTERS[operator].keywords) <= {*defined, *CONTEXT}


def test_the_docs_list_the_operators():
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()
    table = page.split("## Operators")[1].split("\n#")[0]
    cells = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")][2:]
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(CONVERTERS)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = MatMul(x)", "MatMul 'y' is not valid"),
        ("y = MatMul(w, w)", "cannot multiply"),
        ("y = Softmax <axis = 0.5> (x)", "Softmax 'y' is not valid"),
        ("y = Relu(nowhere)", "'nowhere' is read, but nothing before computes it"),
    ],
)
def test_an_invalid_graph_is_refused(nodes, message):
    with pytest.raises(CheckpointError, match=message):
        kd.onnx.load(model_of(DENSE.replace("y = MatMul(x, w)", nodes), w=normal(3, 2)))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    proto, path = model_of(DENSE, w=normal(3, 2)), tmp_path / "model.onnx"
    del proto.opset_import[1:]
    content = proto.SerializeToString()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(CheckpointError, match=r"model\.onnx: it is truncated"):
            kd.onnx.load(path)
    proto.graph.initializer[0].raw_data = bytes(20)
    with pytest.raises(CheckpointError, match="'w' is truncated"):
        kd.onnx.load(proto)
    with pytest.raises(CheckpointError, match="No such file"):
        kd.onnx.load(tmp_path / "absent.onnx")


@pytest.fixture
def external(tmp_path):
    """Writes a model whose weight is said to be somewhere. It is inside its folder, and outside."""
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    for path in (folder / "data" / "w.bin", tmp_path / "w.bin"):
        path.write_bytes(bytes(8) + normal(3, 2).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "linked").symlink_to(tmp_path)

    def write(location, offset=8, length=24):
        proto = model_of(DENSE, w=normal(3, 2))
        (tensor,) = proto.graph.initializer
        tensor.ClearField("raw_data")
        tensor.data_location = tensor.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        (folder / "model.onnx").write_bytes(proto.SerializeToString())
        return folder / "model.onnx"

    return write


def test_external_data_is_read_from_the_models_folder(external):
    path = external("data/w.bin")
    assert_close(kd.onnx.load(path).get_weights(), [normal(3, 2)])
    with pytest.raises(CheckpointError, match="Pass the path"):
        kd.onnx.load(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize("where", ["../w.bin", "data/../../w.bin", "link.bin", "linked/w.bin", ""])
def test_external_data_outside_the_folder_is_refused(external, where, tmp_path):
    with pytest.raises(CheckpointError, match="outside the model's folder"):
        kd.onnx.load(external(where or tmp_path / "w.bin"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (("data/w.bin", 12), "truncated. It has 32 bytes"),
        (("data/w.bin", -8), "offset '-8'"),
        (("data/w.bin", 8, 20), "has 24 bytes"),
        (("data",), "is no file"),
        (("absent.bin",), "is no file"),
    ],
)
def test_damaged_external_data_is_refused(external, fields, message):
    with pytest.raises(CheckpointError, match=message):
        kd.onnx.load(external(*fields))


def test_a_name_that_is_no_text_is_refused(tmp_path):
    content = model_of(DENSE, w=normal(3, 2)).SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(content.replace(b"MatMul", b"Mat\xc8ul"))
    with pytest.raises(CheckpointError, match="one of its names is no text"):
        kd.onnx.load(path)


@pytest.mark.parametrize(
    "node", ["DepthToSpace <blocksize = 0> (x)", "Pad(x, zero)", "InstanceNormalization(v, v, v)"]
)
def test_a_senseless_node_that_passes_onnxs_check_is_refused(node):
    proto = model_of(f"(float[1, 4, 2, 2] x) => (float[] y) {{ y = {node} }}", zero=0, v=normal(4))
    with pytest.raises(CheckpointError, match="'y' has inputs or attributes that do not fit"):
        kd.onnx.load(proto)
