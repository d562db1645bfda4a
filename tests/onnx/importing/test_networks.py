"""What PyTorch's exporter makes of well-known architectures, against onnxruntime and PyTorch."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.compiler.plan import Map
from tests.onnx.importing import networks
from tests.onnx.importing.graphs import normal, reference
from tests.onnx.importing.networks import exported, torch
from tests.support.plans import calls_of, plan_of
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree


def images(side):
    return lambda rows, _: {"x": normal(rows, 3, side, side)}


def words(rows, time):
    return {"ids": np.random.default_rng(rows).integers(0, 20, (rows, time))}


def masked_words(rows, time):
    mask = np.arange(time) < time - np.arange(rows)[:, None] % 3
    return words(rows, time) | {"mask": mask.astype("int64")}


NETWORKS = {
    "mlp": (networks.mlp, lambda rows, _: {"x": normal(rows, 5)}),
    "alexnet": (lambda: networks.alexnet(2, 1, 3), images(67)),
    "vgg": (lambda: networks.vgg16(2, 1, 3), images(32)),
    "resnet": (lambda: networks.ResNet18(2, 3), images(40)),
    "lstm": (networks.Tagger, words),
    "gru": (lambda: networks.Tagger(torch.nn.GRU), words),
    "bert": (lambda: networks.Transformer(causal=False), masked_words),
    "gpt2": (lambda: networks.Transformer(causal=True), masked_words),
}


def build(name, **options):
    torch.manual_seed(0)
    make, inputs = NETWORKS[name]
    module, example = make().eval(), inputs(2, 4)
    axes = ("batch", "time") if "ids" in example else ("batch",)
    return module, exported(module, example, open_axes=axes, **options), inputs


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("name", NETWORKS)
def test_matches_onnxruntime_at_other_sizes(name, opset):
    _, proto, inputs = build(name, opset=opset)
    model = kd.onnx.load(proto)
    for feeds in (inputs(1, 3), inputs(3, 6)):
        assert_close(model.predict(feeds), reference(proto, feeds))


@pytest.mark.parametrize("name", ["resnet", "lstm", "gpt2"])
def test_fine_tuning_splits_the_batch_and_matches_pytorch(name):
    module, proto, inputs = build(name, do_constant_folding=False)
    feeds = inputs(5, 4)
    labels = (feeds["ids"] + 1) % 20 if "ids" in feeds else np.arange(5) % 3

    def fine_tune():
        with kd.Graph().as_default():
            model = kd.onnx.load(proto)
            loss = kd.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile(kd.optimizers.SGD(0.05), loss, strict=True)
            model.fit(feeds, labels, epochs=3, shuffle=False, verbose=0)
            assert {w.name for w in model.trainable_weights} == set(dict(module.named_parameters()))
            return model.predict(feeds)

    tuned = assert_ranks_agree(fine_tune, sizes=(2,))
    tensors = [torch.from_numpy(x) for x in feeds.values()]
    optimizer = torch.optim.SGD(module.parameters(), 0.05)
    for _ in range(3):
        optimizer.zero_grad()
        logits = module(*tensors).flatten(0, -2)
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels).flatten()).backward()
        optimizer.step()
    assert_close(tuned, module(*tensors).detach().numpy())
    assert np.abs(tuned - reference(proto, feeds)).max() > 1e-2


def _reorders(step):
    """Whether a loop reads or writes an array across the order of its memory."""
    views = [*step.inputs, *step.outputs] if isinstance(step, Map) else []
    used = ([s for n, s in zip(v.shape, v.strides, strict=True) if n > 1 and s] for v in views)
    return any(strides != sorted(strides, reverse=True) for strides in used)


@pytest.mark.parametrize("name", ["resnet", "vgg"])
def test_a_training_step_transposes_only_the_fed_images(name):
    _, proto, inputs = build(name, do_constant_folding=False)
    model = kd.onnx.load(proto)
    kernels = [w for w in model.trainable_weights if w.ndim == 4]
    train = kd.optimizers.SGD().minimize(kd.reduce_sum(model.outputs[0]), var_list=kernels)
    feeds = inputs(4, None)["x"]
    plan = plan_of([train], {model.inputs[0]: feeds})
    assert len(calls_of(plan, "convolve")) >= 13
    (transpose,) = filter(_reorders, plan.steps)
    assert transpose.inputs[0].size == feeds.size


@pytest.mark.parametrize("name", ["resnet", "lstm", "gpt2"])
def test_survives_saving(name, tmp_path):
    _, proto, inputs = build(name, do_constant_folding=False)
    model = kd.onnx.load(proto)
    model.save(tmp_path / "model.kelp")
    kd.reset_default_graph()
    loaded = kd.load_model(tmp_path / "model.kelp")
    assert [w.name for w in loaded.trainable_weights] == [w.name for w in model.trainable_weights]
    assert_identical(loaded.predict(inputs(3, 5)), model.predict(inputs(3, 5)))


@pytest.mark.parametrize("name", ["resnet", "gpt2"])
def test_on_the_cpu_device(name):
    _, proto, inputs = build(name)
    model = kd.onnx.load(proto)
    model.compile(device="cpu")
    assert_close(model.predict(inputs(3, 5)), reference(proto, inputs(3, 5)))


def test_weights_listed_among_the_inputs_stay_weights():
    module, proto, inputs = build("mlp", keep_initializers_as_inputs=True)
    model = kd.onnx.load(proto)
    assert len(proto.graph.input) > len(model.inputs) == 1
    assert len(model.trainable_weights) == len(list(module.parameters()))
    assert_close(model.predict(inputs(3, 0)), reference(proto, inputs(3, 0)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        networks.ResNet18,
        networks.alexnet,
        pytest.param(networks.vgg16, marks=pytest.mark.very_slow),
    ],
)
def test_at_full_size(make):
    feeds = images(224)(2, None)
    proto = exported(make().eval(), feeds)
    model = kd.onnx.load(proto)
    model.compile(device="cpu")
    assert_close(model.predict(feeds), reference(proto, feeds), 1e-4)
