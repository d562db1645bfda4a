import numpy as np

from kelpdist import layers
from tests.support.layer_table import LayerRow
from tests.support.op_table import batch


def batch_norm(axis, momentum=0.99, training=True):
    def twin(torch, w, x):
        *learned, mean, variance = w
        x = x.movedim(axis, 1)
        running = (None, None) if training else (mean, variance)
        y = torch.nn.functional.batch_norm(x, *running, *learned, training=training, eps=1e-3)
        if training:  # Keras averages the biased variance, and PyTorch the unbiased one.
            rows = x.detach().movedim(1, 0).flatten(1)
            mean.lerp_(rows.mean(1), 1 - momentum)
            variance.lerp_(rows.var(1, correction=0), 1 - momentum)
        return y.movedim(1, axis)

    return twin


def group_norm(groups, axis):
    def twin(torch, w, x):
        y = torch.nn.functional.group_norm(x.movedim(axis, 1), groups, *w, eps=1e-3)
        return y.movedim(1, axis)

    return twin


SAMPLE = np.random.default_rng(0).normal([1, 2, 3], 2, (5, 2, 3))


def adapted():
    layer = layers.Normalization(dtype="float64")
    layer.adapt(SAMPLE)
    return layer


def by_statistics_of_sample(torch, w, x):
    deviation, mean = torch.std_mean(torch.tensor(SAMPLE), (0, 1), correction=0)
    return (x - mean) / deviation


ROWS = [
    LayerRow("batch norm", layers.BatchNormalization, batch_norm(-1), batch(3)),
    LayerRow(
        "batch norm of pictures",
        lambda: layers.BatchNormalization(momentum=0.8),
        batch_norm(-1, 0.8),
        batch(3, 2, 4),
    ),
    LayerRow(
        "bare batch norm of an inner axis",
        lambda: layers.BatchNormalization(1, center=False, scale=False),
        batch_norm(1),
        batch(3, 2),
    ),
    LayerRow(
        "batch norm in inference",
        lambda: layers.BatchNormalization(moving_mean_initializer="random_normal"),
        batch_norm(-1, training=False),
        batch(2, 3),
        training=False,
    ),
    LayerRow(
        "local response norm",
        lambda: layers.LocalResponseNormalization(2, 2.0, 0.3, 0.75),
        lambda torch, w, x: torch.nn.functional.local_response_norm(
            x.movedim(-1, 1), 5, 5 * 0.3, 0.75, 2.0
        ).movedim(1, -1),
        batch(2, 3, 7),
    ),
    LayerRow(
        "local response norm of few channels",
        layers.LocalResponseNormalization,
        lambda _, w, x: x / (1 + x.square().sum(-1, keepdim=True)).sqrt(),
        batch(3),
    ),
    LayerRow(
        "layer norm",
        layers.LayerNormalization,
        lambda torch, w, x: torch.nn.functional.layer_norm(x, [5], *w, eps=1e-3),
        batch(2, 5),
    ),
    LayerRow(
        "layer norm over inner axes",
        lambda: layers.LayerNormalization([1, 2], epsilon=0.1, center=False),
        lambda torch, w, x: torch.nn.functional.layer_norm(
            x.movedim(3, 1), [2, 3], *w, eps=0.1
        ).movedim(1, 3),
        batch(2, 3, 2),
    ),
    LayerRow(
        "rms norm",
        layers.RMSNormalization,
        lambda torch, w, x: torch.nn.functional.rms_norm(x, [5], *w, eps=1e-6),
        batch(2, 5),
    ),
    LayerRow("group norm", lambda: layers.GroupNormalization(2), group_norm(2, -1), batch(2, 3, 6)),
    LayerRow(
        "group norm of vectors", lambda: layers.GroupNormalization(2), group_norm(2, 1), batch(6)
    ),
    LayerRow(
        "bare instance norm of an inner axis",
        lambda: layers.GroupNormalization(-1, axis=1, center=False, scale=False),
        group_norm(3, 1),
        batch(3, 4),
    ),
    LayerRow("adapted normalization", adapted, by_statistics_of_sample, batch(2, 3)),
    LayerRow(
        "inverted normalization",
        lambda: layers.Normalization(1, [1, 2], 4, invert=True),
        lambda _, w, x: 2 * x + x.new_tensor([[1], [2]]),
        batch(2, 3),
    ),
]
