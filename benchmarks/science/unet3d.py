"""A 3-D U-Net (Çiçek et al., 2016) of widths 16, 32 and 64, on four volumes of 32³ voxels."""

import itertools

from benchmarks.workloads import NORM_EPSILON, Batch, Random, Workload

SIDE, LEVELS = 32, 3


def workload(scale: float, batch_size: int | None) -> Workload:
    rows, widths = batch_size or 4, [max(round(16 * scale), 1) << n for n in range(LEVELS)]
    shapes: list[tuple[int, ...]] = []
    gammas = []

    def block(channels: int, filters: int) -> None:
        for inputs in channels, filters:
            gammas.append(len(shapes) + 1)
            shapes.extend([(3, 3, 3, inputs, filters), (filters,), (filters,)])

    def draw(random: Random) -> Batch:
        volumes = random.random((rows, SIDE, SIDE, SIDE, 1), "float32")
        return volumes, (volumes > 0.5).astype("float32")

    for channels, filters in itertools.pairwise([1, *widths]):
        block(channels, filters)
    for channels, filters in itertools.pairwise(widths[::-1]):
        shapes += [(2, 2, 2, filters, channels), (filters,)]
        block(2 * filters, filters)
    shapes += [(1, 1, 1, widths[0], 1), (1,)]
    return Workload("unet3d", rows, shapes, draw, "adam", 1e-4, gammas=gammas)


def _widths(workload: Workload) -> list[int]:
    return [workload.shapes[0][-1] << level for level in range(LEVELS)]


def in_kelpdist(workload: Workload):
    import kelpdist as kd
    from kelpdist import layers

    weights = iter(workload.weights())

    def apply(layer, x):
        x = layer(x, training=True)
        for weight in layer.trainable_weights:
            weight.set_value(next(weights))
        return x

    def block(x, filters):
        for _ in range(2):
            x = apply(layers.Conv3D(filters, 3, padding="same", use_bias=False), x)
            x = kd.activations.relu(apply(layers.BatchNormalization(epsilon=NORM_EPSILON), x))
        return x

    volumes, masks = (kd.placeholder("float32", [None, SIDE, SIDE, SIDE, 1]) for _ in range(2))
    x, skipped, (*upper, lowest) = volumes, [], _widths(workload)
    for filters in upper:
        skipped.append(block(x, filters))
        x = layers.MaxPooling3D(2)(skipped[-1])
    x = block(x, lowest)
    for filters in reversed(upper):
        x = apply(layers.Conv3DTranspose(filters, 2, strides=2), x)
        x = block(kd.concat([x, skipped.pop()], -1), filters)
    losses = kd.losses.sigmoid_cross_entropy(labels=masks, logits=apply(layers.Conv3D(1, 1), x))
    return [volumes, masks], kd.reduce_mean(losses)


def in_pytorch(workload: Workload):
    import torch
    from torch import nn
    from torch.nn import functional

    weights = map(torch.from_numpy, workload.weights())

    def loaded(module):
        for parameter, value in zip(module.parameters(), weights, strict=False):
            parameter.detach().copy_(value.permute(4, 3, 0, 1, 2) if value.ndim > 1 else value)
        return module

    def block(channels, filters):
        parts = []
        for inputs in channels, filters:
            parts += [nn.Conv3d(inputs, filters, 3, padding=1, bias=False)]
            parts += [nn.BatchNorm3d(filters, NORM_EPSILON), nn.ReLU(inplace=True)]
        return loaded(nn.Sequential(*parts))

    class UNet(nn.Module):
        def __init__(self, widths):
            super().__init__()
            self.down = nn.ModuleList(itertools.starmap(block, itertools.pairwise([1, *widths])))
            self.grow, self.up = nn.ModuleList(), nn.ModuleList()
            for channels, filters in itertools.pairwise(widths[::-1]):
                self.grow.append(loaded(nn.ConvTranspose3d(channels, filters, 2, 2)))
                self.up.append(block(2 * filters, filters))
            self.last = loaded(nn.Conv3d(widths[0], 1, 1))

        def forward(self, volumes, masks):
            x, skipped = volumes.movedim(-1, 1), []
            for down in self.down[:-1]:
                skipped.append(down(x))
                x = functional.max_pool3d(skipped[-1], 2)
            x = self.down[-1](x)
            for grow, up in zip(self.grow, self.up, strict=True):
                x = up(torch.cat([grow(x), skipped.pop()], 1))
            return functional.binary_cross_entropy_with_logits(self.last(x).movedim(1, -1), masks)

    return UNet(_widths(workload)).to(memory_format=torch.channels_last_3d)
