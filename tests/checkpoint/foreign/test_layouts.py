"""With their weights loaded, our layers compute what PyTorch's, Chainer's and Keras's do."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from tests.checkpoint.foreign.stored import from_keras
from tests.support.ranks import assert_close

torch = pytest.importorskip("torch")
nn = torch.nn
STORED = Path(__file__).with_name("stored")


def norm(kind=layers.BatchNormalization, **options):
    return kind(epsilon=1e-5, **options)


@pytest.fixture
def compare(tmp_path):
    """Loads the module's weights, and compares. Sizes are alike, so that shapes tell nothing."""

    def compare(model, module, forward=None, **options):
        torch.manual_seed(0)
        module = module.double().eval().requires_grad_(False)
        for name, value in module.state_dict().items():
            if value.is_floating_point():
                value.uniform_(0.5 if "_var" in name else -0.5, 0.6)
        np.savez(tmp_path / "weights.npz", **module.state_dict())
        model.load_weights(tmp_path / "weights.npz", layout="pytorch", **options)
        x = torch.rand(3, *model.inputs[0].shape[1:], dtype=torch.float64)
        assert_close(model.predict(x.numpy()), (forward or module)(x).numpy())

    return compare


def chain(shape, *parts):
    for number, part in enumerate(parts):
        part.name = str(number)
    return kd.Sequential([kd.Input(shape, "float64"), *parts])


def channels_first(module):
    return lambda x: (y := module(x.movedim(-1, 1))).movedim(1, y.ndim - 1)


CHAINS = {
    "convolutions": lambda: (
        chain([5, 5, 4], layers.Conv2D(4, 2, groups=2), norm(), layers.Conv2DTranspose(4, 4, 2)),
        [nn.Conv2d(4, 4, 2, groups=2), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 4, 4, 2)],
    ),
    "group and rms norms": lambda: (
        chain(
            [3, 3, 4],
            *(layers.Conv2D(4, 2), norm(layers.GroupNormalization, groups=2), layers.Flatten()),
            *(layers.Dense(4), norm(layers.RMSNormalization)),
        ),
        [
            nn.Conv2d(4, 4, 2),
            nn.GroupNorm(2, 4),
            nn.Flatten(),
            nn.Linear(16, 4),
            nn.RMSNorm(4, 1e-5),
        ],
    ),
    "volumes": lambda: (
        chain(
            [3, 3, 3, 2],
            *(layers.Conv3D(2, 2), layers.Conv3DTranspose(2, 2, 2), layers.MaxPooling3D()),
            *(layers.Flatten(), layers.Dense(2)),
        ),
        [
            *(nn.Conv3d(2, 2, 2), nn.ConvTranspose3d(2, 2, 2, 2), nn.MaxPool3d(2)),
            *(nn.Flatten(), nn.Linear(16, 2)),
        ],
    ),
    "depthwise and separable": lambda: (
        chain(
            [4, 4, 2], layers.DepthwiseConv2D(2, depth_multiplier=2), layers.SeparableConv2D(4, 2)
        ),
        [
            nn.Conv2d(2, 4, 2, groups=2),
            nn.Sequential(
                OrderedDict(
                    depthwise=nn.Conv2d(4, 4, 2, groups=4, bias=False), pointwise=nn.Conv2d(4, 4, 1)
                )
            ),
        ],
    ),
    "a whole image normalized": lambda: (
        chain([3, 3, 3], norm(layers.LayerNormalization, axis=[1, 2, 3]), layers.Conv2D(2, 1)),
        [nn.LayerNorm([3, 3, 3]), nn.Conv2d(3, 2, 1)],
    ),
    "a flattened input": lambda: (
        chain([2, 3, 4], layers.Flatten(), layers.Dense(24), layers.Dense(24, use_bias=False)),
        [nn.Flatten(), nn.Linear(24, 24), nn.Linear(24, 24, bias=False)],
    ),
    "layers between Flatten and Dense": lambda: (
        chain(
            [4, 5, 2],
            *(layers.Conv2D(3, 2), layers.Reshape([-1]), layers.Dropout(0.5), norm()),
            *(layers.ReLU(), norm(layers.LayerNormalization), layers.Dense(2)),
        ),
        [
            *(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Dropout(), nn.BatchNorm1d(36)),
            *(nn.ReLU(), nn.LayerNorm(36), nn.Linear(36, 2)),
        ],
    ),
    "a flattened signal": lambda: (
        chain(
            [5, 3], layers.Conv1D(3, 3), layers.UpSampling1D(), layers.Flatten(), layers.Dense(2)
        ),
        [nn.Conv1d(3, 3, 3), nn.Upsample(scale_factor=2), nn.Flatten(), nn.Linear(18, 2)],
    ),
    "a vector that becomes an image": lambda: (
        chain(
            [4], layers.Dense(24), norm(), layers.Reshape([2, 3, 4]), layers.Conv2DTranspose(2, 2)
        ),
        [
            *(nn.Linear(4, 24), nn.BatchNorm1d(24)),
            *(nn.Unflatten(1, (4, 2, 3)), nn.ConvTranspose2d(4, 2, 2)),
        ],
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chain(name, compare):
    model, modules = CHAINS[name]()
    compare(model, module := nn.Sequential(*modules), channels_first(module))


def test_what_the_source_flattened_channels_last_stays(compare):
    module = nn.Sequential(nn.Flatten(), nn.Linear(24, 2))
    model = chain([2, 3, 4], layers.Flatten(), layers.Dense(2))
    compare(model, module, reorder_flattened=False)
    with pytest.raises(AssertionError):
        compare(model, module)
    compare(chain([6, 4], layers.Flatten(), layers.Dense(2)), module)


def test_a_flattened_image_among_other_features(compare):
    x = kd.Input([2, 3, 4], "float64")
    joined = layers.Concatenate()([x[:, 0, 0], layers.Flatten()(x), layers.Flatten()(x[:, :, :2])])
    module = nn.Sequential(OrderedDict(fc=nn.Linear(44, 2)))

    def forward(x):
        x = x.movedim(-1, 1)
        return module(torch.cat([x[..., 0, 0], x.flatten(1), x[..., :2].flatten(1)], 1))

    compare(kd.Model(x, layers.Dense(2, name="fc")(joined)), module, forward)


def test_an_order_that_cannot_be_followed_is_refused(compare):
    model = chain([2, 3, 4], layers.Flatten(), lambda x: x[:, :12], layers.Dense(2))
    with pytest.raises(errors.CheckpointError, match=r"(?s)reorder_flattened.*index"):
        compare(model, nn.Sequential(nn.Flatten(), nn.Identity(), nn.Linear(12, 2)))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("both", [True, False])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_two_recurrent_layers(kind, both, bias, compare):
    def layer():
        ours = getattr(layers, kind, layers.SimpleRNN)(3, use_bias=bias, return_sequences=True)
        return layers.Bidirectional(ours) if both else ours

    module = getattr(nn, kind)(3, 3, 2, bias=bias, batch_first=True, bidirectional=both)
    names = {"0.*": "*", "1.*_l0*": "*_l1*"}
    compare(chain([4, 3], layer(), layer()), module, lambda x: module(x)[0], names=names)


def test_a_gru_that_resets_at_another_place_is_refused(compare):
    with pytest.raises(errors.CheckpointError, match="reset_after=True"):
        compare(chain([4, 3], layers.GRU(3, reset_after=False)), nn.Sequential(nn.GRU(3, 3)))


@pytest.mark.parametrize("width", [6, 4])
def test_attention(width, compare):
    x = kd.Input([5, 6], "float64")
    model = kd.Model(x, layers.MultiHeadAttention(2, 3, name="0")(x, x[:, 1:, :width]))
    module = nn.MultiheadAttention(6, 2, kdim=width, vdim=width, batch_first=True)
    compare(model, nn.Sequential(module), lambda x: module(x, *[x[:, 1:, :width]] * 2)[0])


def test_attention_from_four_linear_layers(compare):
    x = kd.Input([5, 6], "float64")
    model = kd.Model(x, layers.MultiHeadAttention(2, 3, name="0")(x, x))
    parts = {name: nn.Linear(6, 6) for name in ("query", "key", "value", "attention_output")}
    *projections, output = parts.values()

    def forward(x):
        heads = (each(x).unflatten(-1, (2, 3)).transpose(1, 2) for each in projections)
        return output(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))

    compare(model, nn.Sequential(nn.ModuleDict(parts)), forward)


def test_a_recurrent_cell(compare):
    cell = nn.GRUCell(3, 3)
    model = chain([2, 3], layers.GRU(3))
    compare(model, nn.Sequential(cell), lambda x: cell(x[:, 1], cell(x[:, 0])))


def test_a_subclass_with_layers_and_weights_of_its_own(compare):
    class Ours(kd.Model):
        def build(self, shape):
            self.gain = self.add_weight([24])
            self.inner = kd.Sequential([layers.Dense(2, name="fc")], name="head")

        def call(self, x):
            return self.inner(layers.Flatten()(x) * self.gain)

    module = nn.ModuleDict({"head": nn.ModuleDict({"fc": nn.Linear(24, 2)})})
    module.gain = nn.Parameter(torch.ones(24))
    model = chain([2, 3, 4], Ours())
    forward = channels_first(lambda x: module.head.fc(x.flatten(1) * module.gain))
    compare(model, module, forward, names={"0.*": "*"})


def test_an_imported_model_takes_weights_as_they_are(tmp_path):
    parser = pytest.importorskip("onnx.parser")
    text = f"""<ir_version: 8, opset_import: ["": 18]> net (float[N, 2, 1, 2] x) => (float[N, 2] y)
        <float[2, 4] w = {{{", ".join("0" * 8)}}}>
        {{ flat = Flatten(x)  y = Gemm<transB = 1>(flat, w) }}"""
    model, rng = kd.onnx.load(parser.parse_model(text)), np.random.default_rng(0)
    x, w = rng.random((3, 2, 1, 2), "float32"), rng.random((2, 4), "float32")
    np.savez(tmp_path / "weights.npz", w=w)
    model.load_weights(tmp_path / "weights.npz", layout="pytorch")
    assert_close(model.predict(x), x.reshape(3, 4) @ w.T)


def test_chainer():
    images, ids = kd.Input([4, 5, 4]), kd.Input([4], "int64")
    x = layers.Conv2D(4, 3, groups=2, name="conv")(images)
    x = layers.BatchNormalization(epsilon=2e-5, name="norm")(x)
    x = layers.Flatten()(layers.Conv2DTranspose(4, 2, 2, name="up")(x))
    y = layers.LSTM(3, return_sequences=True, name="lstm")(
        layers.Embedding(5, 3, name="embed")(ids)
    )
    y = layers.GRU(3, reset_after=False, return_sequences=True, name="gru")(y)
    y = layers.Bidirectional(layers.LSTM(3, return_sequences=True), name="steps")(y)
    y = layers.SimpleRNN(3, name="plain")(layers.GRU(3, return_sequences=True, name="more")(y))
    y = layers.LayerNormalization(epsilon=1e-6, name="last")(y)
    model = kd.Model([images, ids], [layers.Dense(3, name="fc")(x), y])
    model.load_weights(STORED / "chainer.npz", layout="chainer", ignore=["check"])
    with np.load(STORED / "chainer.npz") as stored:
        got = model.predict([stored["check/images"], stored["check/ids"]])
        assert_close(got, [stored["check/seen"], stored["check/read"]])


@pytest.mark.parametrize("by_order", [False, True])
def test_keras(by_order, tmp_path):
    model = from_keras.build(layers, kd.Model)
    with np.load(STORED / "keras.npz") as stored:
        if by_order:
            np.savez(tmp_path / "list", *(stored[key] for key in stored if "check" not in key))
            model.load_weights(tmp_path / "list.npz", layout="keras")
        else:
            model.load_weights(STORED / "keras.npz", layout="keras", ignore="check")
        assert_close(model.predict(stored["check/x"]), stored["check/y"])
