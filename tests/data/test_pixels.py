import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kelpdist.data.pixels import PixelLoader

PIXELS, LABELS = np.arange(256, dtype=np.uint8).reshape(8, 32), np.arange(8)
VALUES = PIXELS.astype("float32") / np.float32(255)


@pytest.mark.parametrize(("labels", "targets"), [(LABELS, LABELS), (None, VALUES)])
def test_bytes_come_out_scaled_whichever_rows_are_read(labels, targets):
    for x, y in PixelLoader(PIXELS, labels, 3, shuffle=True):
        assert (x.shape, x.dtype, y.dtype) == ((len(x.indices), 32), "float32", targets.dtype)
        assert_array_equal(x.rows(range(1, 2)), VALUES[x.indices[1:2]], strict=True)
        assert_array_equal(np.asarray(y), targets[x.indices], strict=True)
        x.select(7 - x.indices)
        assert_array_equal(np.asarray(x), VALUES[x.indices], strict=True)
