"""Whole models on `cpu`, at sizes that take the fast paths, have the bits of one process."""

import functools

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.comm import shared_memory
from kelpdist.compiler.convolution.geometry import WEIGHTS, geometry_of
from kelpdist.compiler.convolution.methods import FOURIER, WINOGRAD, best_method
from kelpdist.compiler.plan import Barrier, BlockLoop, SplitReduction
from tests.support.plans import calls_of, last_plan_of
from tests.support.same_bits import ONE_PROCESS, Layout, assert_same_bits, differences, table_jobs

slow = pytest.mark.slow


def dense():
    hidden = [layers.Dense(520, "relu"), layers.BatchNormalization(), layers.Dropout(0.2)]
    return [kd.Input([523]), *hidden, layers.Dense(130, "tanh"), layers.Dense(10)], 203


def convolutional():
    return [
        kd.Input([14, 14, 3]),
        layers.Conv2D(32, 3, padding="same", activation="relu"),
        layers.Conv2D(64, 5, padding="same"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.Conv2D(64, 3, padding="same", activation="relu"),
        layers.Conv2D(64, 3, padding="same", groups=64),
        layers.Conv2DTranspose(8, 3, strides=2),
        layers.GlobalAveragePooling2D(),
        layers.Dense(10),
    ], 37


def sequential():
    return [
        kd.Input([12], "int64"),
        layers.Embedding(3000, 48),
        layers.LSTM(72, return_sequences=True),
        layers.LayerNormalization(),
        layers.Dense(260, "gelu"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(10),
    ], 75


def examples(x, rows):
    rng, shape = np.random.default_rng(rows), (rows, *x.shape[1:])
    # Ids that repeat, within a row and between rows.
    values = rng.normal(size=shape) if x.dtype.kind == "f" else rng.zipf(1.3, shape) % 3000
    return values.astype(x.dtype), rng.integers(0, 10, rows)


class Training:
    def __init__(self, network, training=True, **options):
        (self.x, *stack), self.rows = network()
        self.y = kd.placeholder("int64", [None])
        self.logits = kd.Sequential(stack)(self.x, training=training)
        self.loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(self.y, self.logits))
        weight = kd.shape(self.x)[0] if "gradient_accumulation_steps" in options else None
        self.train = kd.optimizers.Adam(**options).minimize(self.loss, weight=weight)
        self.session = kd.Session(device="cpu", strict=True)

    def feeds(self, rows, wrap=lambda array: array):
        return dict(zip([self.x, self.y], map(wrap, examples(self.x, rows)), strict=True))

    def step(self, rows, wrap=lambda array: array):
        return self.session.run([self.train, self.loss], self.feeds(rows, wrap))[1]


def state():
    return {variable.name: variable.numpy() for variable in kd.global_variables()}


def trained(network, wrap=lambda array: array, **options):
    job = Training(network, **options)
    return {"losses": [job.step(rows, wrap) for rows in (job.rows, job.rows, 4, 64)], **state()}


@table_jobs(quick=[Layout("000"), Layout("01001", threads=2)])
@pytest.mark.parametrize(
    "network",
    [dense, pytest.param(convolutional, marks=slow), pytest.param(sequential, marks=slow)],
)
def test_training(network, jobs):
    assert_same_bits(lambda: trained(network, global_clipnorm=0.5), jobs)


def plan_in(layout, network):
    def program():
        job = Training(network)
        job.step(job.rows)
        return last_plan_of(job.session)

    return layout.run(program)[0]


@pytest.mark.skipif(not shared_memory.FOLDER.is_dir(), reason="needs /dev/shm")
def test_the_dense_network_takes_the_fast_paths():
    together, apart = (plan_in(Layout(hosts), dense) for hosts in ("000", "010"))
    assert {BlockLoop, Barrier} <= set(map(type, together.steps))
    assert together.shared_bytes and apart.shared_bytes
    assert any(each.early for phase in apart.phases for each in phase.collectives)


@slow
def test_the_convolutional_network_takes_the_fast_paths():
    plan = plan_in(Layout("00"), convolutional)
    methods = set()
    for node in (call.node for call in calls_of(plan, "convolve_to_kernel")):
        shapes = node.inputs[0].dims, node.dims, node.inputs[1].dims
        methods.add(best_method(geometry_of(WEIGHTS, shapes, node.attrs)))
    assert methods == {None, WINOGRAD, FOURIER}
    assert SplitReduction in map(type, plan.steps)


@slow
@pytest.mark.parametrize("network", [dense, convolutional, sequential])
def test_any_number_of_threads(network):
    assert_same_bits(lambda: trained(network), [Layout("0", threads=n) for n in (2, 3, 7, 16)])


@pytest.mark.parametrize("hosts", ["010", pytest.param("01201201", marks=slow)])
def test_local_rows_cut_anywhere(hosts):
    def own_part(array):
        cuts = np.sort(np.random.default_rng(0).integers(0, len(array) + 1, kd.size() - 1))
        return kd.local(np.split(array, cuts)[kd.rank()]) if kd.size() > 1 else array

    assert_same_bits(lambda: trained(dense, own_part), [Layout(hosts)])


@slow
@pytest.mark.parametrize("options", [{"clipnorm": 0.1}, {"clipvalue": 1e-3}], ids=str)
@pytest.mark.parametrize("network", [dense, pytest.param(sequential, marks=pytest.mark.very_slow)])
def test_accumulation_and_clipping(network, options):
    program = functools.partial(trained, network, gradient_accumulation_steps=2, **options)
    assert_same_bits(program, [Layout("000"), Layout("01201")])


@slow
@pytest.mark.parametrize("hosts", ["000", "01201"])
def test_a_run_made_alone_has_the_bits_of_one_made_together(hosts):
    def program():
        job = Training(convolutional, training=False)  # Or the run would move the averages.
        job.step(job.rows)
        fetches = [job.loss, job.logits, kd.gradients(job.loss, kd.trainable_variables())]
        together = job.session.run(fetches, job.feeds(job.rows))
        if kd.rank() == kd.size() - 1:
            assert not list(differences(job.session.run(fetches, job.feeds(job.rows)), together))
        return {"fetches": together, "next loss": job.step(job.rows)}

    assert_same_bits(program, [Layout(hosts)])


@pytest.mark.parametrize("layout", [ONE_PROCESS, Layout("000", threads=2)], ids=repr)
@pytest.mark.parametrize(
    "network",
    [dense, pytest.param(convolutional, marks=slow), pytest.param(sequential, marks=slow)],
)
def test_bits_do_not_depend_on_the_shapes_that_ran_before(network, layout):
    def program(earlier):
        job = Training(network)
        fetches = [job.loss, job.logits, kd.gradients(job.loss, kd.trainable_variables())]
        for rows in [*earlier, job.rows]:
            kd.set_seed(0)  # For the same dropout.
            results = job.session.run(fetches, job.feeds(rows))
        return results

    fresh, used = (layout.run(lambda x=x: program(x))[0] for x in ([], [1, 300, 5]))
    assert not list(differences(used, fresh))


class Crops:
    def __len__(self):
        return 150

    def __getitem__(self, index):
        image = np.random.default_rng(index).normal(size=(9, 9)).astype("float32")
        top, left = np.random.randint(4, size=2)
        return image[top : top + 6, left : left + 6], index % 10


@table_jobs(quick=[Layout("010")])
def test_logs_evaluation_and_predictions_with_weights_and_random_crops(jobs):
    def program():
        hidden = [layers.Flatten(), layers.Dense(40, "relu"), layers.BatchNormalization()]
        model = kd.Sequential([kd.Input([6, 6]), *hidden, layers.Dense(10, "softmax")])
        metrics = ["accuracy", kd.metrics.TopKAccuracy(3)]
        model.compile("adam", "sparse_categorical_crossentropy", metrics=metrics, device="cpu")
        x, y = examples(model.inputs[0], 101)
        loader = kd.data.DataLoader(Crops(), 49, shuffle=True)
        logs = model.fit(loader, epochs=2, verbose=0, validation_data=(x, y)).history
        scores = model.evaluate(x, y, 50, sample_weight=np.linspace(0, 1, 101))
        return {**logs, "scores": scores, "predictions": model.predict(x), **state()}

    assert_same_bits(program, jobs)
