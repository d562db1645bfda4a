"""Makes the one OpenCL device that a test machine has play others, and programs that strain it."""

from dataclasses import replace

import numpy as np

import kelpdist as kd
from kelpdist.backends.opencl import backend, devices
from kelpdist.backends.opencl.tiles import Tile, Tuning, tiles_for, with_smaller_tiles
from kelpdist.ops.guards import require_finite
from kelpdist.ops.rows import distinct
from kelpdist.ops.sampling import log_uniform_classes
from tests.support.op_table import weights_like
from tests.support.ranks import assert_close

# Any device that is no processor gets a GPU's kernels, and only a "GPU" gets a tuning run.
STYLES = {"loops": {"kind": "CPU"}, "groups": {"kind": "other"}}
# The quickest to build and to simulate.
SMALL_TILE = Tile(4, 2, 8, 8)


def pretend(monkeypatch, *changes, tile=None, clblast=False):
    """The machine now has one device for each dict of changes to its real one.

    With a ``tile``, all products take that one.
    """
    real = devices._survey().devices[0]
    found = [replace(real, number=number, **each) for number, each in enumerate(changes)]
    monkeypatch.setattr(devices, "survey", lambda: devices.Survey(found))
    if tile is not None:
        monkeypatch.setattr(backend, "tuning_for", lambda device: Tuning(tile, clblast))
    return found


def all_tiles(info):
    best = with_smaller_tiles(Tuning(tiles_for(info)[0]), info)
    return list(dict.fromkeys([*tiles_for(info), *best.smaller]))


class Cases:
    """Ops on fed values, and their gradients, to be run as one program on two devices."""

    def __init__(self, dtype="float32"):
        self.dtype, self.rng = dtype, np.random.default_rng(0)
        self.feeds, self.fetches = {}, {}

    def given(self, value):
        fed = kd.placeholder(value.dtype, value.shape)
        self.feeds[fed] = value
        return fed

    def floats(self, *shape):
        return self.given(self.rng.normal(size=shape).astype(self.dtype))

    def whole_numbers(self, limit, *shape):
        return self.given(self.rng.integers(limit, size=shape))

    def add(self, name, result, *operands):
        gradients = kd.gradients(result, list(operands), weights_like(result)) if operands else []
        self.fetches[f"{name} {len(self.fetches)}"] = [result, *gradients]

    def product(self, m, k, n, *planes):
        a, b = self.floats(*planes, m, k), self.floats(*planes, k, n)
        self.add("product", a @ b, a, b)

    def convolution(self, images, kernel, strides=1, padding="SAME", dilations=1):
        x, w = self.floats(*images), self.floats(*kernel)
        self.add("convolution", kd.conv2d(x, w, strides, padding, dilations=dilations), x, w)

    def epilogues(self):
        """A product's own value is needed again, a sum is split, and a convolution has groups."""
        x, w = self.floats(37, 9), self.floats(9, 19)
        self.add("dense", kd.tanh(x @ w + self.floats(19)) * 3 + self.floats(37, 19))
        self.fetches["both"] = [y := self.floats(5, 601) @ self.floats(601, 7), y > self.floats(7)]
        images, kernel = self.floats(1, 3, 3, 6), self.floats(2, 2, 3, 10)
        self.add(
            "groups", kd.activations.relu(kd.conv2d(images, kernel, 1, "SAME") + self.floats(10))
        )

    def pooling(self, images, window, strides):
        x = self.given(self.rng.integers(4, size=images).astype(self.dtype))  # With ties.
        self.add("max_pool", kd.max_pool(x, window, strides, "SAME"), x)
        self.add("avg_pool", kd.avg_pool(x, window, strides, "SAME"), x)

    def reductions(self, outer, length, inner):
        x = self.floats(outer, length, inner)
        for reduce in (kd.reduce_sum, kd.reduce_max, kd.argmin):
            self.add(reduce.__name__, reduce(x, 1))

    def lookups(self, rows, width, count):
        table, ids = self.floats(rows, width), self.whole_numbers(rows, count)
        found = kd.gather(table, ids)
        self.add("gather", found, table)
        loss = kd.losses.softmax_cross_entropy(self.whole_numbers(width, count), found)
        self.add("cross-entropy", loss, found)
        self.add("guard", require_finite(loss, [found]))

    def segments(self, rows, count, width):
        """Some segments are empty. The gather has other indices for each row of its batch."""
        x, ids = self.floats(count, width), self.whole_numbers(rows, count)
        self.add("segment_max", kd.unsorted_segment_max(x, ids, 2 * rows), x)
        table, ids = self.floats(2, rows, width), self.whole_numbers(rows, 2, count)
        self.add("batched gather", kd.gather(table, ids, axis=1, batch_dims=1), table)

    def orderings(self, rows, length):
        x = self.floats(rows, length)
        self.add("cumsum", kd.cumsum(x, 1), x)  # Its gradient runs the other way.
        self.add("argsort", kd.argsort(kd.floor(x)))  # With ties.

    def elementwise(self, *shape):
        x = self.floats(*shape)
        self.add("dropout", kd.dropout(kd.tanh(kd.transpose(x)[::-1]) + x[0, 0], 0.4), x)

    def normalizations(self, rows, width):
        """Those over the batch have a fed size, so that they follow its tree."""
        x, gamma = self.rows(self.rng.normal(size=(rows, 3, width))), self.floats(width)
        self.add("softmax", kd.activations.softmax(x * gamma), x, gamma)
        for axes in (-1, (0, 1)):
            mean = kd.reduce_mean(x, axes, keepdims=True)
            variance = kd.reduce_mean(kd.square(x), axes, keepdims=True) - kd.square(mean)
            self.add(
                "normalization", kd.tanh((x - mean) * kd.rsqrt(variance + 1) * gamma), x, gamma
            )

    def rows(self, value):
        value = value.astype(self.dtype) if value.dtype.kind == "f" else value
        fed = kd.placeholder(value.dtype, (None, *value.shape[1:]))
        self.feeds[fed] = value
        return fed

    def attention(self, queries, keys, widths, bias_rows=0, past=0, batch=2, **options):
        """Two heads share each key. With a bias come two masks, which hide all from one query."""
        query = self.floats(batch, queries, 2, widths[0])
        operands = [query, *(self.floats(batch, keys, 1, width) for width in widths)]
        _, key, value = operands
        if past:
            key, value = (kd.concat([x[:, :past] * 2, x[:, past:]], 1) for x in (key, value))
        if bias_rows:
            operands.append(bias := self.floats(1, 2, bias_rows, keys))
            padding = self.given(self.rng.random((batch, 1, 1, keys)) < 0.8)
            options |= {"bias": bias, "mask": [padding, np.arange(queries)[:, None] != 1]}
        self.add("attention", kd.dot_product_attention(query, key, value, **options), *operands)

    def recurrence(self, rows, units, gates, steps=3):
        """A scan whose step is a product and a map of its gates, as in an LSTM."""
        x, weights = self.floats(steps, rows, units), self.floats(units, gates * units)
        scaled = weights / units

        def step(state, element):
            parts = kd.split(state @ scaled, gates, 1)
            return kd.tanh(sum((n * part for n, part in enumerate(parts, 2)), element))

        self.add("recurrence", kd.scan(step, x, self.floats(rows, units)), x)

    def repeated_ids(self, count, limit, **options):
        ids = self.rng.integers(-options.get("padded", 0), limit, size=count)
        self.fetches[f"distinct {len(self.fetches)}"] = [
            *distinct(self.given(ids), limit, **options)
        ]

    def tables(self, rows, count, width):
        """The gradient of a small table is a scatter, and that of a large one ids and rows."""
        ids = self.rows(self.rng.integers(4, size=(rows, count)) ** 2)
        for length in (10, 20_000):
            table = kd.Variable(np.ones((length, width), self.dtype))
            slopes = self.rows(self.rng.normal(size=(rows, count, width)))
            self.fetches[f"table {length}"] = kd.gradients(kd.gather(table, ids), [table], slopes)

    def sampled_classes(self, count, classes):
        self.fetches[f"classes {len(self.fetches)}"] = log_uniform_classes(count, classes, None)

    def updates(self, count):
        """Of variables that forget their values, so that each run gives the same."""
        for size in range(2, count + 2):
            new = self.floats(size) * 3
            self.fetches[f"update {size}"] = kd.Variable(np.zeros(size, self.dtype)).assign(new)

    def run(self, device):
        kd.set_seed(0)
        return kd.Session(device=device).run(self.fetches, self.feeds)

    def assert_as_on_numpy(self):
        got, wrong = self.run("opencl"), []
        for name, expected in self.run("numpy").items():
            try:
                assert_close(got[name], expected)
            except AssertionError as error:
                wrong.append(f"{name}: {error}")
        assert not wrong, "\n".join(wrong)
