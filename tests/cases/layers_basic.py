import numpy as np

import kelpdist as kd
from kelpdist import layers
from tests.support.layer_table import LayerRow
from tests.support.op_table import batch


def linear(torch, w, x):
    return torch.nn.functional.linear(x, w[0].T, *w[1:])


MASK = np.tri(4, 3)

ROWS = [
    LayerRow("dense", lambda: layers.Dense(3), linear, batch(5)),
    LayerRow(
        "dense on sequences",
        lambda: layers.Dense(1, "tanh", use_bias=False),
        lambda torch, w, x: linear(torch, w, x).tanh(),
        batch(2, 3),
    ),
    LayerRow("activation", lambda: layers.Activation("tanh"), lambda _, w, x: x.tanh(), batch(3)),
    LayerRow("dropout", lambda: layers.Dropout(0.4), None, batch(5)),
    LayerRow(
        "dropout of channels", lambda: layers.Dropout(0.4, [None, 1, None]), None, batch(2, 3)
    ),
    LayerRow(
        "idle dropout", lambda: layers.Dropout(0.4), lambda _, w, x: x, batch(5), training=False
    ),
    LayerRow("noise", lambda: layers.GaussianNoise(0.5), None, batch(5)),
    LayerRow("flatten", layers.Flatten, lambda _, w, x: x.flatten(1), batch(2, 3)),
    LayerRow("flatten of scalars", layers.Flatten, lambda _, w, x: x[:, None], batch()),
    LayerRow(
        "reshape", lambda: layers.Reshape([-1, 2]), lambda _, w, x: x.reshape(-1, 3, 2), batch(2, 3)
    ),
    LayerRow(
        "concatenate",
        lambda: layers.Concatenate(1),
        lambda torch, w, *xs: torch.cat(xs, 1),
        batch(2, 3),
        batch(1, 3),
    ),
    LayerRow("add", layers.Add, lambda _, w, a, b, c: a + b + c, batch(3), batch(3), batch(1)),
    LayerRow("multiply", layers.Multiply, lambda _, w, a, b: a * b[:, None], batch(7, 3), batch(3)),
    LayerRow("maximum", layers.Maximum, lambda _, w, a, b: a.maximum(b), batch(3), batch(3)),
    LayerRow("minimum", layers.Minimum, lambda _, w, a, b: a.minimum(b), batch(3), batch(3)),
    LayerRow("subtract", layers.Subtract, lambda _, w, a, b: a - b, batch(3), batch(1)),
    LayerRow("average", layers.Average, lambda _, w, a, b: (a + b) / 2, batch(3), batch(3)),
    LayerRow(
        "dot", lambda: layers.Dot((1, 2)), lambda _, w, a, b: (b @ a).mT, batch(3, 2), batch(4, 3)
    ),
    LayerRow(
        "cosines",
        lambda: layers.Dot(-1, normalize=True),
        lambda torch, w, a, b: torch.cosine_similarity(a, b)[:, None],
        batch(3),
        batch(3),
    ),
    LayerRow("permute", lambda: layers.Permute([2, 1]), lambda _, w, x: x.mT, batch(2, 3)),
    LayerRow(
        "repeat vector",
        lambda: layers.RepeatVector(2),
        lambda torch, w, x: torch.stack([x, x], 1),
        batch(3),
    ),
    LayerRow(
        "lambda",
        lambda: layers.Lambda(lambda x, by: x[:, 1:] * by, [2], arguments={"by": 3}),
        lambda _, w, x: 3 * x[:, 1:],
        batch(3),
    ),
    LayerRow(
        "time distributed",
        lambda: layers.TimeDistributed(kd.Sequential([layers.Flatten(), layers.Dense(2)])),
        lambda torch, w, x: linear(torch, w, x.flatten(2)),
        batch(4, 2, 3),
    ),
    LayerRow(
        "rescaling",
        lambda: layers.Rescaling([0.5, 2], -1),
        lambda _, w, x: x * x.new_tensor([0.5, 2]) - 1,
        batch(3, 2),
    ),
    LayerRow("random flip", layers.RandomFlip, None, batch(2, 3, 2)),
    LayerRow("random crop", lambda: layers.RandomCrop(2, 3), None, batch(5, 4, 2)),
    LayerRow(
        "idle random crop",
        lambda: layers.RandomCrop(2, 3),
        lambda _, w, x: x[:, 1:3, :3],
        batch(5, 4, 2),
        training=False,
    ),
    LayerRow(
        "masked dense",
        lambda: layers.MaskedDense(3, MASK, "tanh"),
        lambda torch, w, x: linear(torch, [w[0] * torch.tensor(MASK), w[1]], x).tanh(),
        batch(4),
    ),
    LayerRow("stochastic depth", lambda: layers.StochasticDepth(0.3), None, batch(3), batch(3)),
    LayerRow(
        "idle stochastic depth",
        lambda: layers.StochasticDepth(0.3),
        lambda _, w, shortcut, residual: shortcut + 0.7 * residual,
        batch(3),
        batch(3),
        training=False,
    ),
    LayerRow(
        "relu",
        lambda: layers.ReLU(1.5, 0.1),
        lambda torch, w, x: torch.nn.functional.leaky_relu(x, 0.1).clamp(max=1.5),
        batch(5),
    ),
    LayerRow(
        "leaky relu",
        layers.LeakyReLU,
        lambda torch, w, x: torch.nn.functional.leaky_relu(x, 0.3),
        batch(5),
    ),
    LayerRow(
        "elu",
        lambda: layers.ELU(0.7),
        lambda torch, w, x: torch.nn.functional.elu(x, 0.7),
        batch(5),
    ),
    LayerRow("softmax", lambda: layers.Softmax(1), lambda _, w, x: x.softmax(1), batch(3, 2)),
    LayerRow(
        "masked softmax",
        layers.Softmax,
        lambda _, w, x, mask: x.masked_fill(~mask, -1e300).softmax(-1) * mask,
        batch(4, 3),
        batch(4, 3, dtype="bool"),
        call=lambda layer, x, mask: layer(x, mask=mask),
    ),
    LayerRow("swish", layers.Swish, lambda _, w, x: x * (w[0] * x).sigmoid(), batch(5)),
]
