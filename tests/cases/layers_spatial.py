from kelpdist import layers
from tests.support import spatial
from tests.support.layer_table import LayerRow
from tests.support.op_table import batch


def row(name, make, function, *shape):
    """``function(F, x, *weights)`` works in PyTorch's layout, with the channels second."""

    def twin(torch, weights, x):
        # Reversing the last two axes of a kernel and moving them first gives PyTorch's layout.
        own = [w.movedim((-1, -2), (0, 1)).contiguous() if w.ndim > 1 else w for w in weights]
        return function(torch.nn.functional, x.movedim(-1, 1), *own).movedim(1, -1)

    return LayerRow(name, make, twin, batch(*shape, within=(-1, 1)))


def depthwise(F, x, w, *others, **options):
    """``w`` is (multiplier, channels, height, width), and a channel's filters come together."""
    return F.conv2d(
        x, w.transpose(0, 1).flatten(0, 1)[:, None], *others, groups=w.shape[1], **options
    )


ROWS = [
    row(
        "conv2d",
        lambda: layers.Conv2D(3, (3, 2), activation="tanh"),
        lambda F, x, w, b: F.conv2d(x, w, b).tanh(),
        *(5, 4, 2),
    ),
    row(
        "conv2d in groups",
        lambda: layers.Conv2D(4, 3, (2, 1), "same", groups=2, use_bias=False),
        lambda F, x, w: F.conv2d(F.pad(x, (1, 1, 0, 1)), w, None, (2, 1), groups=2),
        *(4, 3, 6),
    ),
    row(
        "conv1d",
        lambda: layers.Conv1D(3, 4, 2, "same"),
        lambda F, x, w, b: F.conv1d(F.pad(x, (1, 2)), w, b, 2),
        *(7, 2),
    ),
    row(
        "causal conv1d",
        lambda: layers.Conv1D(2, 3, padding="causal", dilation_rate=2),
        lambda F, x, w, b: F.conv1d(F.pad(x, (4, 0)), w, b, dilation=2),
        *(6, 3),
    ),
    row(
        "conv2d transpose",
        lambda: layers.Conv2DTranspose(2, (3, 2), (2, 3), output_padding=(1, 0)),
        lambda F, x, w, b: F.conv_transpose2d(x, w, b, (2, 3), output_padding=(1, 0)),
        *(2, 3, 3),
    ),
    row(
        "same conv2d transpose",
        lambda: layers.Conv2DTranspose(3, (3, 4), 2, "same"),
        lambda F, x, w, b: F.conv_transpose2d(x, w, b, 2)[:, :, :-1, 1:-1],
        *(3, 2, 2),
    ),
    row(
        "dilated conv2d transpose",
        lambda: layers.Conv2DTranspose(1, 2, dilation_rate=(2, 3)),
        lambda F, x, w, b: F.conv_transpose2d(x, w, b, dilation=(2, 3)),
        *(2, 3, 2),
    ),
    row(
        "circular conv2d",
        lambda: layers.Conv2D(2, (3, 2), (2, 1), "circular"),
        lambda F, x, w, b: F.conv2d(F.pad(x, (0, 1, 1, 1), "circular"), w, b, (2, 1)),
        *(4, 3, 1),
    ),
    row(
        "conv1d transpose",
        lambda: layers.Conv1DTranspose(2, 3, 2, "same"),
        lambda F, x, w, b: F.conv_transpose1d(x, w, b, 2)[:, :, :-1],
        *(3, 3),
    ),
    row(
        "conv3d",
        lambda: layers.Conv3D(2, (3, 1, 2), (1, 2, 1), "same", activation="tanh"),
        lambda F, x, w, b: F.conv3d(F.pad(x, (0, 1, 0, 0, 1, 1)), w, b, (1, 2, 1)).tanh(),
        *(2, 3, 2, 1),
    ),
    row(
        "conv3d transpose",
        lambda: layers.Conv3DTranspose(1, (2, 1, 2), 2, output_padding=(1, 0, 0)),
        lambda F, x, w, b: F.conv_transpose3d(x, w, b, 2, output_padding=(1, 0, 0)),
        *(2, 2, 1, 2),
    ),
    row(
        "depthwise conv2d",
        lambda: layers.DepthwiseConv2D((2, 3), (2, 1), depth_multiplier=2),
        lambda F, x, w, b: depthwise(F, x, w, b, (2, 1)),
        *(4, 3, 3),
    ),
    row(
        "separable conv2d",
        lambda: layers.SeparableConv2D(3, 2, padding="same", dilation_rate=2, activation="tanh"),
        lambda F, x, w, v, b: F.conv2d(depthwise(F, x, w, padding=1, dilation=2), v, b).tanh(),
        *(3, 2, 2),
    ),
    row("max pooling 3d", layers.MaxPooling3D, lambda F, x: F.max_pool3d(x, 2), 4, 2, 3, 1),
    row("average pooling 3d", layers.AveragePooling3D, lambda F, x: F.avg_pool3d(x, 2), 2, 4, 2, 1),
    row("global max 3d", layers.GlobalMaxPooling3D, lambda F, x: x.amax((2, 3, 4)), 2, 1, 3, 2),
    row(
        "global mean 3d", layers.GlobalAveragePooling3D, lambda F, x: x.mean((2, 3, 4)), 2, 1, 3, 2
    ),
    row(
        "upsampling 3d",
        lambda: layers.UpSampling3D((2, 1, 3)),
        lambda F, x: F.interpolate(x, scale_factor=(2, 1, 3)),
        *(2, 2, 2, 1),
    ),
    row(
        "zero padding 3d",
        lambda: layers.ZeroPadding3D((1, (0, 2), 0)),
        lambda F, x: F.pad(x, (0, 0, 0, 2, 1, 1)),
        *(1, 2, 2, 1),
    ),
    row("cropping 1d", lambda: layers.Cropping1D((2, 0)), lambda F, x: x[:, :, 2:], 4, 2),
    row("cropping 2d", lambda: layers.Cropping2D((1, 0)), lambda F, x: x[:, :, 1:-1], 3, 2, 2),
    row(
        "cropping 3d",
        lambda: layers.Cropping3D(((0, 1), 0, (1, 0))),
        lambda F, x: x[:, :, :-1, :, 1:],
        *(2, 2, 2, 1),
    ),
    row(
        "max pooling 1d",
        lambda: layers.MaxPooling1D(3, 2),
        lambda F, x: F.max_pool1d(x, 3, 2),
        8,
        3,
    ),
    row("max pooling 2d", layers.MaxPooling2D, lambda F, x: F.max_pool2d(x, 2), 5, 4, 3),
    row(
        "average pooling 1d",
        lambda: layers.AveragePooling1D(2),
        lambda F, x: F.avg_pool1d(x, 2),
        5,
        3,
    ),
    LayerRow(
        "average pooling 2d",
        lambda: layers.AveragePooling2D(3, (2, 1), "same"),
        lambda torch, w, x: spatial.avg_pool(torch, x, (3, 3), (2, 1), "same"),
        batch(4, 5, 2),
    ),
    row("global max 1d", layers.GlobalMaxPooling1D, lambda F, x: x.amax(2), 5, 3),
    row("global max 2d", layers.GlobalMaxPooling2D, lambda F, x: x.amax((2, 3)), 2, 3, 2),
    row("global average 1d", layers.GlobalAveragePooling1D, lambda F, x: x.mean(2), 5, 3),
    row(
        "global average 2d",
        lambda: layers.GlobalAveragePooling2D(keepdims=True),
        lambda F, x: F.adaptive_avg_pool2d(x, 1),
        *(2, 3, 2),
    ),
    row(
        "upsampling 1d",
        lambda: layers.UpSampling1D(3),
        lambda F, x: x.repeat_interleave(3, 2),
        2,
        3,
    ),
    row(
        "upsampling 2d",
        lambda: layers.UpSampling2D((2, 3)),
        lambda F, x: F.interpolate(x, scale_factor=(2, 3)),
        *(3, 2, 2),
    ),
    row(
        "bilinear upsampling",
        lambda: layers.UpSampling2D((2, 3), interpolation="bilinear"),
        lambda F, x: F.interpolate(x, scale_factor=(2, 3), mode="bilinear"),
        *(3, 2, 2),
    ),
    row(
        "zero padding 1d", lambda: layers.ZeroPadding1D((2, 1)), lambda F, x: F.pad(x, (2, 1)), 2, 3
    ),
    row(
        "zero padding 2d",
        lambda: layers.ZeroPadding2D((1, (0, 2))),
        lambda F, x: F.pad(x, (0, 2, 1, 1)),
        *(2, 3, 2),
    ),
]
