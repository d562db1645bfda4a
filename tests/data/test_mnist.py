"""Finding, fetching and reading MNIST. Every mirror is replaced by one on this machine."""

import gzip
import shutil
import socket

import numpy as np
import pytest

from kelpdist.data import download, load_fashion_mnist, load_mnist, load_mnist_sample, mnist
from kelpdist.data.mnist import FILES
from kelpdist.errors import DataError
from tests.data import fakes
from tests.support import jobs

DIGITS, CLOTHES = 7, 5  # The label in every row of each stand-in.


@pytest.fixture(autouse=True)
def dead():
    """A port of our own, which refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def url_of(held):
    return f"http://127.0.0.1:{held.getsockname()[1]}/"


@pytest.fixture(autouse=True)
def publish(monkeypatch, tmp_path, dead):
    def publish(*mirrors):
        for name, label in ("MNIST", DIGITS), ("FASHION_MNIST", CLOTHES):
            fake = getattr(mnist, name)._replace(mirrors=mirrors, checksums=fakes.checksums(label))
            monkeypatch.setattr(mnist, name, fake)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("KELPDIST_CACHE", str(tmp_path / "cache"))
    publish(url_of(dead))
    return publish


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("KELPDIST_DATA", str(tmp_path / "shared"))
    return tmp_path / "cache/data/mnist"


@pytest.fixture
def server(cache):
    with fakes.mirror(DIGITS) as server:
        yield server


def label_of(loaded):
    return loaded[0][1][0]


def files_in(folder):
    return {path.name for path in folder.iterdir() if path.suffix != ".lock"}


def test_the_sample_is_ready_to_feed():
    for (images, labels), each in zip(load_mnist_sample(), (400, 100), strict=True):
        assert (images.shape, images.dtype) == ((10 * each, 784), np.float32)
        assert (images.min(), images.max(), labels.dtype) == (0, 1, np.int64)
        assert np.bincount(labels).tolist() == [each] * 10
        ink = [images[labels == digit].mean() for digit in range(10)]
        assert (np.argmin(ink), np.argmax(ink)) == (1, 0)
    assert np.array_equal(load_mnist_sample(flatten=False)[1][0], images.reshape(-1, 28, 28, 1))


def test_the_real_mnist(public_data):
    (images, labels), (test_images, test_labels) = load_mnist(public_data("mnist"))
    assert (images.shape, test_images.shape) == ((60000, 784), (10000, 784))
    assert (labels[:5].tolist(), test_labels[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert images.mean() == pytest.approx(0.1307, abs=1e-4)


def test_the_search_order(tmp_path, cache):
    folders = [tmp_path / "given/mnist", tmp_path / "given", tmp_path / "shared/mnist", cache]
    for label, folder in enumerate(folders):
        fakes.put(folder, label)
    for label, folder in enumerate(folders):
        assert label_of(load_mnist(tmp_path / "given")) == label
        (folder / FILES[2]).unlink()


@pytest.mark.parametrize("name", ["train-labels-idx1-ubyte", "train-labels.idx1-ubyte"])
def test_unpacked_files_will_do(cache, name):
    packed = fakes.put(cache, 3) / FILES[1]
    (cache / name).write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    assert label_of(load_mnist()) == 3


def test_one_set_is_not_taken_for_the_other(tmp_path, cache):
    given = fakes.put(tmp_path / "given", DIGITS)
    shared = fakes.put(tmp_path / "shared/fashion-mnist", CLOTHES)
    assert (label_of(load_mnist(given)), label_of(load_fashion_mnist(given))) == (DIGITS, CLOTHES)
    shutil.copytree(shared, cache)
    with pytest.raises(DataError, match="holds another data set than mnist"):
        load_mnist()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (FILES[0], fakes.contents(1)[FILES[0]][:900], "is cut short"),
        (FILES[0], fakes.contents(1)[FILES[1]], "should hold 28×28 images"),
        (FILES[1], fakes.idx(np.uint8([1, 2])), "one label for each of the 3 images"),
        (FILES[3], fakes.idx(np.uint8([1, 10])), "label 10 of example 1 is out of range"),
    ],
    ids=["cut", "swapped", "count", "range"],
)
def test_a_bad_file_is_named_and_kept(cache, name, data, message):
    (fakes.put(cache, 1) / name).write_bytes(data)
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        load_mnist()
    assert (cache / name).read_bytes() == data


def test_a_download_shows_progress_and_happens_once(server, publish, cache, capsys):
    publish(server.url + "good/")
    assert label_of(load_mnist()) == label_of(load_mnist()) == DIGITS
    assert len(server.requests) == 4 and files_in(cache) == set(FILES)
    printed = capsys.readouterr()
    assert f"{FILES[0]}: 100%" in printed.err and not printed.out


def test_only_missing_files_are_fetched_into_the_given_folder(server, publish, tmp_path):
    publish(server.url + "good/")
    load_mnist(tmp_path / "new")
    (tmp_path / "new/mnist" / FILES[3]).unlink()
    assert label_of(load_mnist(tmp_path / "new/mnist")) == DIGITS
    assert server.requests[4:] == [f"/good/{FILES[3]}"]


@pytest.mark.parametrize("first", ["refusing", "silent", "gone", "wrong", "cut"])
def test_the_next_mirror_stands_in(server, publish, dead, monkeypatch, first):
    if first == "silent":
        dead.listen()
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 1)
    is_served = first not in ("refusing", "silent")
    publish(f"{server.url}{first}/" if is_served else url_of(dead), server.url + "good/")
    assert label_of(load_mnist()) == DIGITS
    assert len(server.requests) == 4 + is_served


def test_a_file_with_the_wrong_checksum_is_not_kept(server, publish, cache):
    publish(server.url + "wrong/")
    with pytest.raises(DataError, match=rf"MD5 sum is \w+, not {fakes.checksums(DIGITS)[0]}"):
        load_mnist()
    assert not files_in(cache)


def test_offline_it_says_which_files_to_put_where(cache, dead):
    with pytest.raises(DataError) as caught:
        load_mnist()
    advice = f"fetch {', '.join(FILES)} from {url_of(dead)} and put them in {cache}."
    assert str(caught.value).endswith(advice)
    fakes.put(cache, 2)
    assert label_of(load_mnist()) == 2


def test_a_folder_that_cannot_be_made(cache, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match=r"cannot write to .*file/mnist"):
        load_mnist(tmp_path / "file")


def job_for(mirror):
    return f"""
        import kelpdist as kd
        from kelpdist.data import mnist

        mnist.MNIST = mnist.Publication("mnist", ({mirror!r},), {fakes.checksums(DIGITS)})
        kd.rank()  # All ranks go on from here together.
        assert kd.data.load_mnist()[0][1].tolist() == [{DIGITS}] * 3
    """


def test_four_ranks_download_once(server, tmp_path):
    jobs.run_script(job_for(server.url + "slow/"), tmp_path, ranks=4)
    assert server.requests == [f"/slow/{name}" for name in FILES]


def test_offline_ranks_say_so_once(cache, dead, tmp_path):
    done = jobs.run_script(job_for(url_of(dead)), tmp_path, ranks=2, check=False)
    assert done.returncode != 0 and done.stderr.count("put them in") == 1
