"""Finding, fetching and reading CIFAR, with tiny archives and a mirror on this machine."""

import functools
import gzip
import hashlib
import io
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from kelpdist import cli
from kelpdist.data import cifar, load_cifar10, load_cifar100
from kelpdist.errors import ArgumentError, DataError

PICTURES = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
ROWS = np.arange(12)
LABELS = {"CIFAR10": [ROWS % 10], "CIFAR100": [19 - ROWS, 99 - 2 * ROWS]}
COUNTS = {"CIFAR10": [2] * 6, "CIFAR100": [10, 2]}


def members(name):
    """A record is its labels, and then the red, green and blue planes, row by row."""
    planes = [PICTURES[..., colour].reshape(12, -1) for colour in range(3)]
    records = np.column_stack([*LABELS[name], *planes]).astype(np.uint8)
    parts = np.split(records, np.cumsum(COUNTS[name])[:-1])
    return {m: p.tobytes() for m, p in zip(getattr(cifar, name).members, parts, strict=True)}


def packed(contents):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as tar:
        for member, data in [("readme.html", b"hello"), *reversed(contents.items())]:
            entry = tarfile.TarInfo(f"cifar/{member}")
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return gzip.compress(stream.getvalue(), 0, mtime=0)


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.fixture(autouse=True)
def mirror(monkeypatch, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.requests.append(self.path)

    served = tmp_path / "served"
    for name, counts in COUNTS.items():
        real, data = getattr(cifar, name), packed(members(name))
        put(served / real.file, data)
        few = dict(zip(real.members, counts, strict=True))
        tiny = real._replace(checksum=hashlib.md5(data).hexdigest(), members=few)
        monkeypatch.setattr(cifar, name, tiny)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("KELPDIST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KELPDIST_DATA", str(tmp_path / "shared"))
    handler = functools.partial(Handler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests = []
        monkeypatch.setattr(cifar, "MIRRORS", (f"http://127.0.0.1:{server.server_port}/",))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def assert_holds(loaded, labels):
    for (x, y), rows in zip(loaded, (slice(10), slice(10, None)), strict=True):
        assert (x.dtype, y.dtype, x.flags.c_contiguous) == (np.float32, np.int64, True)
        assert np.array_equal(x, PICTURES[rows] / np.float32(255))
        assert np.array_equal(y, labels[rows])


def test_each_is_downloaded_once(mirror, tmp_path):
    assert_holds(load_cifar10(), *LABELS["CIFAR10"])
    assert np.array_equal(load_cifar10(flatten=True)[1][0], load_cifar10()[1][0].reshape(2, 3072))
    coarse, fine = LABELS["CIFAR100"]
    assert_holds(load_cifar100(tmp_path / "mine"), fine)
    assert_holds(load_cifar100(tmp_path / "mine", label_mode="coarse"), coarse)
    assert mirror.requests == ["/cifar-10-binary.tar.gz", "/cifar-100-binary.tar.gz"]
    assert (tmp_path / "cache/data/cifar10/cifar-10-binary.tar.gz").is_file()
    assert (tmp_path / "mine/cifar100/cifar-100-binary.tar.gz").is_file()
    with pytest.raises(ArgumentError, match="Did you mean 'coarse'"):
        load_cifar100(label_mode="course")


@pytest.mark.parametrize("place", ["mine", "mine/cifar10", "shared/cifar10", "cache/data/cifar10"])
@pytest.mark.parametrize("unpacked", [None, ".", "cifar-10-batches-bin"])
def test_a_local_copy_is_found(place, unpacked, mirror, tmp_path):
    if unpacked is None:
        put(tmp_path / place / cifar.CIFAR10.file, packed(members("CIFAR10")))
    else:
        for member, data in members("CIFAR10").items():
            put(tmp_path / place / unpacked / member, data)
    assert_holds(load_cifar10(tmp_path / "mine"), *LABELS["CIFAR10"])
    assert not mirror.requests


@pytest.mark.parametrize(("length", "problem"), [(9000, "MD5 sum"), (None, "not found")])
def test_a_bad_download_leaves_nothing_and_says_what_to_fetch(length, problem, tmp_path):
    served = tmp_path / "served" / cifar.CIFAR10.file
    served.write_bytes(served.read_bytes()[:length]) if length else served.unlink()
    with pytest.raises(DataError, match=rf"(?s){problem}.*fetch http.*cifar-10-binary.*put it in"):
        load_cifar10()
    assert not list((tmp_path / "cache").rglob("*.gz"))


def with_test_file(change):
    contents = members("CIFAR10")
    return contents | {"test_batch.bin": change(contents["test_batch.bin"])}


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "empty": (lambda good: b"", "empty file"),
    "cut": (lambda good: good[:9000], "ended before"),
    "cut at the very end": (lambda good: good[:-3], "ended before"),
    "cut before packing": (lambda good: gzip.compress(gzip.decompress(good)[:5000]), "end of data"),
    "one pixel": (lambda good: flipped(good, 3000), "CRC"),
    "a web page": (lambda good: b"<html>", "gzip"),
    "a lost example": (lambda _: packed(with_test_file(lambda d: d[:3073])), "3,073 bytes instead"),
    "a bad label": (lambda _: packed(with_test_file(lambda d: b"\x0a" + d[1:])), "label 10 of"),
    "another version": (lambda _: packed({"test_batch": b"pickle"}), "not the binary version"),
}


@pytest.mark.parametrize(("damage", "problem"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_archive_is_named_and_kept(damage, problem, tmp_path):
    path = put(tmp_path / cifar.CIFAR10.file, damage(packed(members("CIFAR10"))))
    with pytest.raises(DataError, match=rf"{path.name}: .*{problem}.*Replace it"):
        load_cifar10(tmp_path)
    assert path.exists()


def test_a_truncated_file_in_an_unpacked_folder(tmp_path):
    for member, data in with_test_file(lambda data: data[:-1]).items():
        put(tmp_path / member, data)
    with pytest.raises(DataError, match=r"test_batch\.bin has 6,145 bytes instead of 6,146"):
        load_cifar10(tmp_path)


@pytest.mark.parametrize(("data", "model"), [("cifar10", "vae"), ("cifar100", "resnet")])
def test_the_train_command_takes_them(data, model, tmp_path, capsys):
    flags = ["--data", data, "--model", model, "--epochs", "1", "--device", "numpy"]
    assert cli.main(["train", *flags, "--out", str(tmp_path / "run")]) == 0
    assert f"on {data} (10 rows, 2 to validate)" in capsys.readouterr().out
