from kelpdist import layers
from tests.support.layer_table import LayerRow
from tests.support.op_table import batch


def linear(torch, w, x):
    return torch.nn.functional.linear(x, w[0].T, *w[1:])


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
]
