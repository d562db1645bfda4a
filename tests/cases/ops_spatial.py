import numpy as np

import kelpdist as kd
from tests.support import spatial
from tests.support.op_table import Row, batch, given, whole


def convolution(name, images, kernel, strides=(1, 1), padding="valid", dilations=(1, 1)):
    op = kd.conv3d if len(strides) == 3 else kd.conv2d
    return Row(
        name,
        lambda x, w: op(x, w, strides, padding, dilations=dilations),
        spatial.on_arrays(spatial.convolution, strides, padding, dilations),
        batch(*images),
        whole(*kernel),
    )


def transposed(name, features, kernel, sizes, strides, padding, dilations=(1, 1), groups=1):
    def build(x, w):
        shape = [kd.shape(x)[0], *sizes, kernel[-2] * groups]
        op = kd.conv3d_transpose if len(strides) == 3 else kd.conv2d_transpose
        return op(x, w, shape, strides, padding, dilations=dilations)

    twin = spatial.on_arrays(spatial.transposed, sizes, strides, padding, dilations, groups)
    return Row(name, build, twin, batch(*features), whole(*kernel))


def pooling(name, images, *geometry, **options):
    twins = [spatial.on_arrays(f, *geometry) for f in (spatial.max_pool, spatial.avg_pool)]
    pools = (kd.max_pool3d, kd.avg_pool3d) if len(images.shape) == 5 else (kd.max_pool, kd.avg_pool)
    # Squared, so that the second derivatives are not zero.
    return Row(
        name,
        lambda x: [pool(x, *geometry) ** 2 for pool in pools],
        lambda x: [twin(x) ** 2 for twin in twins],
        images,
        **options,
    )


def slope_of_maxima(x):
    return kd.gradients(kd.max_pool(x, 2, 1, "VALID") ** 2, x)[0]


def slope_of_maxima_by_torch(torch, x):
    pooled = spatial.max_pool(torch, x.requires_grad_(), (2, 2), (1, 1))
    return torch.autograd.grad(pooled.square().sum(), x)[0]


BORDERS = [(0, 0), (2, 1), (0, 1)]
EXTREMES = np.resize([1, np.nan, 2, -np.inf, -np.inf, 3, np.inf, 0, -1, -np.inf, 5], (5, 1, 4, 1))

ROWS = [
    convolution("convolution", (4, 3, 2), (3, 2, 2, 3)),
    convolution("same convolution with strides", (4, 5, 1), (3, 2, 1, 2), (2, 3), "same"),
    convolution("dilated groups", (3, 2, 4), (2, 2, 2, 6), (1, 2), [(2, 0), (1, 3)], (2, 3)),
    convolution("pointwise convolution", (2, 2, 3), (1, 1, 3, 2), padding="same"),
    convolution("pointwise with strides", (3, 2, 2), (1, 1, 2, 3), (2, 2)),
    transposed("transposed convolution", (2, 2, 2), (3, 2, 3, 2), (4, 5), (2, 3), "same"),
    transposed("transposed groups", (1, 2, 4), (2, 2, 1, 4), (4, 3), (2, 1), "valid", (2, 1), 2),
    convolution("volumes", (3, 2, 2, 1), (3, 1, 2, 1, 2), (1, 1, 1), "same", (1, 1, 1)),
    convolution("groups in volumes", (4, 1, 2, 2), (2, 1, 2, 1, 2), (2, 1, 1), "same", (2, 1, 1)),
    transposed(
        "transposed volumes", (2, 1, 2, 1), (3, 2, 1, 2, 1), (3, 2, 2), (2, 2, 1), "same", (1, 1, 1)
    ),
    pooling("pools in volumes", batch(3, 2, 3, 1), (2, 2, 2), (2, 1, 2), "same"),
    pooling("pooling", batch(5, 4, 1), (2, 2), (2, 2), "valid"),
    pooling("overlapping pools", batch(4, 3, 2), (3, 2), (2, 1), "same"),
    pooling("pools with gaps", batch(3, 5, 1), (2, 2), (1, 3), [(1, 1), (1, 0)]),
    pooling("pools of NaN and infinity", given(EXTREMES), (1, 2), (1, 1), "same", derivatives=0),
    Row(
        "slope of maxima",
        slope_of_maxima,
        spatial.on_arrays(slope_of_maxima_by_torch),
        batch(3, 3, 1),
    ),
    Row(
        "pad",
        lambda x: [kd.pad(x, BORDERS, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
        lambda x: [np.pad(x, BORDERS, mode) for mode in ("constant", "reflect", "symmetric")],
        batch(3, 2),
    ),
    Row(
        "pad with a value",
        lambda x, value: kd.pad(x, BORDERS, constant_values=value),
        lambda x, value: np.pad(x, BORDERS, constant_values=value),
        batch(1, 2),
        whole(),
    ),
    Row(
        "pad the batch",
        lambda x: kd.pad(x, [(1, 2)]),
        lambda x: np.pad(x, (1, 2)),
        batch(dtype="int32"),
        splits=False,
    ),
]
