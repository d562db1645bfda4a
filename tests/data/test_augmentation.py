"""Random draws in ``__getitem__``: new each epoch, alike on any ranks, and exact on resume."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.data import DataLoader
from kelpdist.errors import KelpWarning
from tests.data.test_on_ranks import on_ranks
from tests.support import jobs
from tests.support.ranks import assert_identical


class Noisy:
    """The target is twice the input, whatever was drawn."""

    def __init__(self, count=30):
        self.count = count

    def __len__(self):
        return self.count

    def draw(self):
        return [random.random(), np.random.random(), np.random.normal()]

    def __getitem__(self, index):
        x = np.array(self.draw())
        return x, 2 * x


class WithOwnGenerator(Noisy):
    def __init__(self, seed):
        super().__init__()
        self.generator = np.random.default_rng(seed)

    def draw(self):
        return self.generator.random(3)


def epoch_of(loader):
    return np.concatenate([xs for xs, _ in loader])


def fed(loader, epochs=1, change=lambda ys: ys):
    """The inputs and the targets that reached the graph."""
    x, y = kd.placeholder("float64", [None, 3]), kd.placeholder("float64", [None, 3])
    session, fetches = kd.Session(device="numpy"), [x + 0, y + 0]
    batches = (batch for _ in range(epochs) for batch in loader)
    steps = [session.run(fetches, {x: xs, y: change(ys)}) for xs, ys in batches]
    return [np.concatenate(column) for column in zip(*steps, strict=True)]


@pytest.mark.parametrize("change", [lambda ys: ys, lambda ys: ys * 1], ids=["lazy", "loaded"])
def test_draws_are_all_different_and_the_same_on_any_rank_count(change):
    def program():
        return fed(DataLoader(Noisy(), 7, shuffle=True), 2, change)

    ((x, y),) = run_on_threads(program, 1)
    assert len(np.unique(x)) == x.size and (y == 2 * x).all()
    for size in (2, 3):
        assert_identical(run_on_threads(program, size), [[x, y]] * size)


def test_they_follow_from_the_seed_the_epoch_and_the_place_alone():
    kd.set_seed(0)
    expected = epoch_of(DataLoader(Noisy(), 7))
    random.seed(1), np.random.seed(1)
    assert_identical(epoch_of(DataLoader(Noisy(), 4)), expected)
    assert_identical(epoch_of(DataLoader(Noisy(), batch_sampler=[[5] * 30])), expected)
    with kd.Graph().as_default() as graph:
        graph.random.reseed(1)
        assert not np.isin(epoch_of(DataLoader(Noisy(), 7)), expected).any()


def test_a_shuffling_loader_that_is_made_anew_draws_anew():
    first, second = (epoch_of(DataLoader(Noisy(), 7, shuffle=True)) for _ in range(2))
    assert not np.isin(first, second).any()


def test_a_batch_keeps_its_draws_however_late_and_on_whichever_thread_it_is_read():
    loader = DataLoader(Noisy(400), 50)
    expected = np.concatenate([epoch_of(loader), epoch_of(loader)])
    loader, interval = DataLoader(Noisy(400), 50), sys.getswitchinterval()
    fields = [xs for _ in range(2) for xs, _ in loader]
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert_identical(np.concatenate(list(pool.map(np.asarray, fields))), expected)
    finally:
        sys.setswitchinterval(interval)


def test_the_programs_own_draws_are_left_alone_also_by_an_error():
    class Failing(Noisy):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], 1 / (index - 20)

    def draws(between):
        random.seed(3), np.random.seed(3)
        random.gauss(0, 1), np.random.normal()  # Each keeps a second number for the next call.
        between()
        return random.gauss(0, 1), random.random(), np.random.normal(), np.random.random()

    def fail():
        with pytest.raises(ZeroDivisionError):
            epoch_of(DataLoader(Failing(), 7))

    assert draws(lambda: epoch_of(DataLoader(Noisy(), 7))) == draws(fail) == draws(lambda: None)


def test_pytorchs_generator_is_seeded_and_put_back():
    torch = pytest.importorskip("torch")

    class Torchy(Noisy):
        def draw(self):
            return [*torch.rand(2, dtype=torch.float64).tolist(), np.random.random()]

    before, loader = torch.get_rng_state(), DataLoader(Torchy(), 7)
    both = np.concatenate([epoch_of(loader), epoch_of(loader)])
    assert len(np.unique(both)) == both.size and torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert_identical(epoch_of(DataLoader(Torchy(), 4)), both[:30])


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_loaders_state_resumes_the_draws_under_any_seed(shuffle):
    loader = DataLoader(Noisy(), 7, shuffle)
    epoch_of(loader)
    batches = iter(loader)
    next(batches), next(batches)
    with kd.Graph().as_default() as graph:
        graph.random.reseed(9)
        resumed = DataLoader(Noisy(), 7, shuffle)
    resumed.load_state_dict(loader.state_dict())
    assert_identical([epoch_of(resumed), epoch_of(resumed)], [epoch_of(batches), epoch_of(loader)])


def test_fit_resumes_with_the_draws_of_training_and_of_validation(tmp_path):
    class Crash(kd.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            if self._loop.step == 8:
                raise InterruptedError

    def fit(folder, *callbacks):
        with kd.Graph().as_default():
            model = kd.Sequential([kd.layers.Dense(3)])
            model.compile("adam", "mse", device="numpy")
            history = model.fit(
                DataLoader(Noisy(), 7, shuffle=True),
                validation_data=DataLoader(Noisy(), 9),
                epochs=3,
                verbose=0,
                callbacks=[kd.callbacks.Checkpoint(tmp_path / folder, every=1), *callbacks],
            ).history
            return model.get_weights(), history["val_loss"][-2:]

    with pytest.raises(InterruptedError):
        fit("broken", Crash())
    assert_identical(fit("broken"), fit("whole"))


def test_a_data_set_is_told_each_epoch_before_it_is_read():
    class ByEpoch(Noisy):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def draw(self):
            return [self.epoch]

    loader = DataLoader(ByEpoch(), 7)
    assert set(epoch_of(loader).flat) == {0}
    next(iter(loader))
    assert set(epoch_of(loader).flat) == {2}
    loader.load_state_dict({"epoch": 7, "batch": 1})
    assert set(epoch_of(loader).flat) == {7}


def test_a_generator_of_its_own_gets_one_warning():
    dataset = WithOwnGenerator(0)
    with pytest.warns(KelpWarning, match="WithOwnGenerator do not repeat") as caught:
        for loader in [DataLoader(dataset, 7), DataLoader(dataset, 7)] * 2:
            epoch_of(loader)
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("seed", [0, None])
def test_with_a_generator_of_its_own_all_ranks_take_rank_zeros_rows(seed):
    ((x, y), *others), caught = on_ranks(lambda: fed(DataLoader(WithOwnGenerator(seed), 10), 2))
    assert len(np.unique(x)) == x.size and (y == 2 * x).all()
    assert_identical(others, [[x, y]] * 2)
    assert len(caught) == 1 and "do not repeat" in caught[0]


def test_the_warnings_advice_and_fields_of_objects_draw_no_warning():
    class Advised(Noisy):
        kept = []  # noqa: RUF012

        def __getitem__(self, index):
            self.kept.append(object())
            return np.random.default_rng(np.random.randint(2**31)).random(3), self.kept[-1]

    assert len(np.unique(epoch_of(DataLoader(Advised(), 7)))) == 90


def test_ranks_with_other_seeds_take_rank_zeros_draws():
    def program():
        kd.get_default_graph().random.reseed(kd.rank())
        return fed(DataLoader(Noisy(), 10))

    results, caught = on_ranks(program)
    assert_identical(results, run_on_threads(program, 1) * 3)
    assert len(caught) == 1 and "All use rank 0's" in caught[0]


def test_under_mpirun_after_one_seed_on_all_ranks(tmp_path):
    script = """
        import numpy as np
        import kelpdist as kd
        from tests.data.test_augmentation import DataLoader, Noisy, fed

        np.random.seed(0)
        np.save(f"{kd.rank()}.npy", fed(DataLoader(Noisy(600), 60), change=lambda ys: ys * 1))
    """
    assert "Warning" not in jobs.run_script(script, tmp_path, ranks=3).stderr
    kd.set_seed(0)
    expected = epoch_of(DataLoader(Noisy(600), 60))
    assert_identical(np.load(tmp_path / "2.npy"), np.stack([expected, 2 * expected]))
