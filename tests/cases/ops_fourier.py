import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch


def parts(z, like):
    return [z.real.astype(like.dtype), z.imag.astype(like.dtype)]


def low_pass(x):
    spectrum = kd.fft.rfftn(x, (1, 2), modes=(1, 2), norm="ortho")
    return kd.fft.irfftn(*spectrum, (1, 2), kd.shape(x)[1:3], modes=(1, 2), norm="ortho")


def low_pass_by_numpy(x):
    spectrum = np.fft.rfftn(x, axes=(1, 2))
    spectrum[:, 1:-1] = spectrum[:, :, 2:] = 0
    return np.fft.irfftn(spectrum, x.shape[1:3], (1, 2)).astype(x.dtype)


# Squared, so that the second derivatives are not zero.
ROWS = [
    Row(
        "rfftn",
        lambda x: [y**2 for y in kd.fft.rfftn(x, (1, 2))],
        lambda x: [y**2 for y in parts(np.fft.rfftn(x, axes=(1, 2)), x)],
        batch(3, 4, 2),
    ),
    Row(
        "irfftn",
        lambda a, b: kd.fft.irfftn(a, b, (-1, 1)) ** 2,
        lambda a, b: np.fft.irfftn(a + 1j * b, axes=(-1, 1)).astype(a.dtype) ** 2,
        batch(3, 2),
        batch(3, 2),
    ),
    Row(
        "fftn and ifftn",
        lambda a, b: [*kd.fft.fftn(a, b, 1, norm="forward"), *kd.fft.ifftn(a, b, 1)],
        lambda a, b: (
            parts(np.fft.fft(a + 1j * b, norm="forward"), a) + parts(np.fft.ifft(a + 1j * b), a)
        ),
        batch(5),
        batch(5),
    ),
    Row("lowest modes", low_pass, low_pass_by_numpy, batch(4, 5)),
    Row(
        "rfftn of a large prime",
        lambda x: kd.fft.rfftn(kd.tile(x, [1, 70])[:, :139], 1),
        lambda x: parts(np.fft.rfft(np.tile(x, [1, 70])[:, :139]), x),
        batch(2),
    ),
]
