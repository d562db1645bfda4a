import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kelpdist.data import unpacked
from kelpdist.errors import DataError
from tests.data.fakes import idx

ARRAY = np.random.default_rng(0).integers(256, size=(5, 7, 9), dtype=np.uint8)


@pytest.fixture
def packed(tmp_path, monkeypatch):
    monkeypatch.setenv("KELPDIST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(unpacked, "_LEAST_BYTES", 100)
    (path := tmp_path / "digits.gz").write_bytes(gzip.compress(idx(ARRAY)))
    return path


def test_a_file_is_unpacked_once_and_again_when_it_changes(packed, monkeypatch):
    assert_array_equal(unpacked.read_through_cache(packed), ARRAY, strict=True)
    with monkeypatch.context() as patch:
        patch.setattr(unpacked, "read_idx", None)
        assert_array_equal(unpacked.read_through_cache(packed), ARRAY, strict=True)
    packed.write_bytes(gzip.compress(idx(~ARRAY)))
    assert_array_equal(unpacked.read_through_cache(packed), ~ARRAY)
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(DataError, match=r"digits\.gz is cut short"):
        unpacked.read_through_cache(packed)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b[:-2] + b"!!", lambda b: b.replace(b"}", b"(", 1)],
)
def test_a_damaged_copy_is_made_anew(packed, damage):
    unpacked.read_through_cache(packed)
    (copy,) = packed.parent.glob("cache/unpacked/*.npy")
    copy.write_bytes(damage(copy.read_bytes()))
    assert_array_equal(unpacked.read_through_cache(packed), ARRAY)
    assert_array_equal(np.load(copy), ARRAY)


def test_a_cache_that_cannot_be_written_costs_a_notice(packed, capsys):
    packed.with_name("cache").write_text("a file, in place of the folder")
    assert_array_equal(unpacked.read_through_cache(packed), ARRAY)
    assert "Cannot keep unpacked data" in capsys.readouterr().err
