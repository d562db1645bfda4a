"""A Fourier neural operator (Li et al., 2021): 64 × 64 points, width 32, 12 modes and 4 layers."""

import itertools

from benchmarks.workloads import Batch, Random, Workload

SIDE, MODES, LAYERS = 64, 12, 4


def workload(scale: float, batch_size: int | None) -> Workload:
    rows, width = batch_size or 20, max(round(32 * scale), 1)

    def draw(random: Random) -> Batch:
        fields = random.random((rows, SIDE, SIDE, 3), "float32")
        return fields, fields.mean(-1, keepdims=True)

    def dense(inputs: int, units: int) -> list[tuple[int, ...]]:
        return [(inputs, units), (units,)]

    # The real and the imaginary part of a matrix for each mode, and a pointwise layer.
    layer = [(2 * MODES, MODES, width, width)] * 2 + dense(width, width)
    shapes = dense(3, width) + layer * LAYERS + dense(width, 4 * width) + dense(4 * width, 1)
    return Workload("fno", rows, shapes, draw, "adam", 0.001)


def in_kelpdist(workload: Workload):
    import kelpdist as kd

    weights, gelu = map(kd.Variable, workload.weights()), kd.activations.gelu

    def dense(x):
        return x @ next(weights) + next(weights)

    def mixed(x, w):
        return kd.einsum("bxyi,xyio->bxyo", x, w)

    def spectral(x):
        (a, b), c, d = kd.fft.rfftn(x, (1, 2), modes=MODES), next(weights), next(weights)
        real, imag = mixed(a, c) - mixed(b, d), mixed(a, d) + mixed(b, c)
        return kd.fft.irfftn(real, imag, (1, 2), SIDE, modes=MODES)

    fields, wanted = (kd.placeholder("float32", [None, SIDE, SIDE, n]) for n in (3, 1))
    x = dense(fields)
    for layer in range(LAYERS):
        x = spectral(x) + dense(x)
        x = gelu(x) if layer < LAYERS - 1 else x
    return [fields, wanted], kd.reduce_mean(kd.square(dense(gelu(dense(x))) - wanted))


def in_pytorch(workload: Workload):
    import torch
    from torch import nn
    from torch.nn import functional

    weights = map(torch.from_numpy, workload.weights())

    def loaded(layer):
        kernel, bias = itertools.islice(weights, 2)
        layer.load_state_dict({"weight": kernel.T.reshape(layer.weight.shape), "bias": bias})
        return layer

    class Layer(nn.Module):
        def __init__(self, width):
            super().__init__()
            # Stored as pairs of reals, since the fused Adam takes no complex numbers.
            pairs = torch.stack([next(weights), next(weights)], -1).permute(2, 3, 0, 1, 4)
            self.positive, self.negative = (nn.Parameter(x.contiguous()) for x in pairs.chunk(2, 2))
            self.pointwise = loaded(nn.Conv2d(width, width, 1))

        def forward(self, x):
            spectrum = torch.fft.rfft2(x)
            mixed = torch.zeros_like(spectrum)
            for rows, w in (slice(MODES), self.positive), (slice(-MODES, None), self.negative):
                kept, w = spectrum[:, :, rows, :MODES], torch.view_as_complex(w)
                mixed[:, :, rows, :MODES] = torch.einsum("bixy,ioxy->boxy", kept, w)
            return torch.fft.irfft2(mixed, x.shape[2:]) + self.pointwise(x)

    class Operator(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.lift = loaded(nn.Linear(3, width))
            self.layers = nn.ModuleList(Layer(width) for _ in range(LAYERS))
            hidden, last = loaded(nn.Linear(width, 4 * width)), loaded(nn.Linear(4 * width, 1))
            self.project = nn.Sequential(hidden, nn.GELU(), last)

        def forward(self, fields, wanted):
            x = self.lift(fields).permute(0, 3, 1, 2)
            for layer in self.layers[:-1]:
                x = functional.gelu(layer(x))
            return functional.mse_loss(self.project(self.layers[-1](x).permute(0, 2, 3, 1)), wanted)

    return Operator(workload.shapes[0][1])
