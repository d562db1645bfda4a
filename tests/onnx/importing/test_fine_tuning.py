"""What PyTorch's exporters change about training is warned of, and the docs' recipe avoids it."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import kelpdist as kd
from tests.onnx.importing.graphs import model_of, normal
from tests.support.ranks import assert_close


def exported(second_scale="p_b_weight", padding=""):
    """With the notes that the default exporter of PyTorch 2.13 leaves on each node."""
    proto = model_of(
        """(int64[batch] ids) => (float[batch, 2] y) {
            vectors = Gather(table, ids)
            first = LayerNormalization(vectors, scale)
            y = LayerNormalization(first, scale)
        }""",
        table=normal(4, 2),
        scale=np.ones(2),
    )
    calls = [
        f"embedding.default](args = (%p_e_weight, %ids{padding})",
        "layer_norm.default](args = (%embedding, [2], %p_a_weight, None, 1e-05, False)",
        f"layer_norm.default](args = (%layer_norm, [2], %{second_scale}, None, 1e-05, False)",
    ]
    for node, call in zip(proto.graph.node, calls, strict=True):
        text = f"%out : [num_users=1] = call_function[target=torch.ops.aten.{call}, kwargs = {{}})"
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=text)
    return proto


def warned_of(proto, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = kd.Sequential([kd.onnx.load(proto, **options), kd.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.evaluate(np.arange(4), np.ones(4))
        assert not seen
        for weights in (None, np.ones(4)):
            model.fit(np.arange(4), np.ones(4), sample_weight=weights, verbose=0)
    return [str(each.message) for each in seen]


def test_merged_weights_are_warned_of_once_they_train():
    (text,) = warned_of(exported())
    assert "now share 'scale', and train as one" in text
    assert warned_of(exported(), trainable=["table"]) == []
    assert warned_of(exported(second_scale="p_a_weight")) == []


def test_a_padding_row_that_trains_is_warned_of():
    (text,) = warned_of(exported("p_a_weight", padding=", 0"))
    assert "row 0 of 'table' trains like any other" in text


def network(nn):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(4, 3, padding_idx=0)
            tied = nn.Linear(3, 3)
            self.rest = nn.Sequential(
                tied, nn.BatchNorm1d(3), nn.LayerNorm(3), tied, nn.LayerNorm(3)
            )

        def forward(self, ids):
            embedding = self.embedding
            return self.rest(embedding(ids) * (ids != embedding.padding_idx).unsqueeze(-1))

    return Network()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*padding_idx")
def test_the_recipe_of_the_docs_trains_as_pytorch_does(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()
    module, ids, y = network(torch.nn), torch.tensor([0, 1, 2, 3, 0, 1]), normal(6, 3)
    names = {"torch": torch, "kd": kd, "module": module, "example": ids[:3]}
    exec(re.search(r"```py\n(torch.onnx.export.*?)```", page, re.S)[1], names)
    model, optimizer = names["model"], torch.optim.SGD(module.parameters(), 0.1)
    model.compile(kd.optimizers.SGD(0.1), "mse")
    model.fit(ids.numpy(), y, epochs=2, shuffle=False, verbose=0)
    for _ in range(2):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(module(ids), torch.from_numpy(y)).backward()
        optimizer.step()
    expected = {name: value.detach().numpy() for name, value in module.named_parameters()}
    assert_close({w.name: w.numpy() for w in model.trainable_weights}, expected, 1e-4)


@pytest.mark.very_slow
def test_the_default_exporter_is_recognized(tmp_path):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("onnxscript")
    path, sizes = tmp_path / "model.onnx", ({0: "batch"},)
    torch.onnx.export(network(torch.nn).eval(), (torch.arange(3),), path, dynamic_shapes=sizes)
    merged, padding = warned_of(path)
    assert "rest.0" not in merged  # Tied on purpose.
    assert "train as one" in merged
    assert "row 0 of 'embedding.weight'" in padding
