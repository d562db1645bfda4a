import gzip

import numpy as np
import pytest

from kelpdist.data.idx import read_idx
from kelpdist.errors import DataError
from tests.data.fakes import idx

ARRAY = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
PLAIN = idx(ARRAY)
PACKINGS = {
    "unpacked": PLAIN,
    "gzipped": gzip.compress(PLAIN, mtime=0),
    "at another level": gzip.compress(PLAIN, 1, mtime=7),
    "twice": gzip.compress(gzip.compress(PLAIN, mtime=0), mtime=0),
    "in two members": gzip.compress(PLAIN[:9], mtime=0) + gzip.compress(PLAIN[9:], mtime=0),
}


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "digits.gz").write_bytes(data)
        return read_idx(tmp_path / "digits.gz")

    return read


@pytest.mark.parametrize("packing", PACKINGS)
def test_the_content_tells_the_packing(read, packing):
    np.testing.assert_array_equal(read(PACKINGS[packing]), ARRAY, strict=True)


@pytest.mark.parametrize(
    ("code", "dtype"), [(9, "i1"), (11, "i2"), (12, "i4"), (13, "f4"), (14, "f8")]
)
def test_big_endian_types_come_back_native(read, code, dtype):
    values = np.array([-2, 1, 100], dtype)
    np.testing.assert_array_equal(read(idx(values.astype(">" + dtype), code)), values, strict=True)


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_cut_anywhere_is_reported(read, packing):
    for length in range(len(PACKINGS[packing])):
        with pytest.raises(DataError, match=r"digits\.gz is (cut short|damaged).*fetch it again"):
            read(PACKINGS[packing][:length])


def test_a_changed_byte_anywhere_in_a_gzipped_file_is_reported(read):
    for at in [0, 1, 2, *range(10, len(PACKINGS["gzipped"]))]:  # The others describe the packing.
        damaged = bytearray(PACKINGS["gzipped"])
        damaged[at] ^= 0x01
        with pytest.raises(DataError, match=r"digits\.gz is"):
            read(damaged)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>404</html>", "does not start as an IDX file"),
        (PLAIN + b"\0", "holds more than"),
        (PLAIN[:4] + b"\xff" * 12 + PLAIN[16:], "cut short"),
    ],
)
def test_bad_headers(read, data, message):
    with pytest.raises(DataError, match=message):
        read(data)


def test_a_missing_file(tmp_path):
    with pytest.raises(DataError, match=r"Cannot read .*absent: No such file"):
        read_idx(tmp_path / "absent")
