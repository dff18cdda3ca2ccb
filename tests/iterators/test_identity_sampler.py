import chainer
import numpy as np
import pytest
from chainer import iterators, training
from hypothesis import given, strategies as st

from chainer_reid import IdentitySampler, softmargin_triplet_loss
from tests.strategies import make_clustered_split


@given(
    sizes=st.lists(st.integers(1, 30), min_size=1, max_size=12), k=st.integers(1, 5), data=st.data()
)
def test_sampler_any_sizes_yields_complete_batches_and_all_samples(sizes, k, data):
    p = data.draw(st.integers(1, len(sizes)))
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(-1, len(sizes)), [2, *sizes]))
    sampler, order = IdentitySampler(labels, p, k), np.arange(len(labels))
    for _ in range(3):
        order = sampler(order, 0)
        assert set(order) == set(np.flatnonzero(labels != -1))
        for batch in order.reshape(-1, p, k):
            assert len(set(labels[batch[:, 0]])) == p
            for group in batch:
                (identity,) = set(labels[group])
                assert len(set(group)) == min(k, sizes[identity])


def test_sampler_same_seed_is_reproducible():
    labels, start = np.arange(200) // 5, np.arange(200)
    first, again, other = (
        IdentitySampler(labels, 4, 2, seed=seed)(start, 0).tolist() for seed in (1, 1, 2)
    )
    assert first == again != other
    assert IdentitySampler(labels, 4, 2, seed=1)(np.array(first), 0).tolist() != first


def test_sampler_invalid_arguments_raise():
    with pytest.raises(ValueError, match="p=4 identities, but labels has only 3"):
        IdentitySampler([1, 1, 1, 2, 2, 3], 4, 2)
    for seed in -1, 0.5, [0, -1]:
        with pytest.raises(ValueError, match="seed must be non-negative integers"):
            IdentitySampler([1, 2], 2, 2, seed=seed)
    with pytest.raises(ValueError, match="labels has 3 entries but the data set has 5"):
        iterators.SerialIterator(
            list(range(5)), 4, order_sampler=IdentitySampler(["a", "b", "b"], 2, 2)
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "iterator_class",
    [iterators.SerialIterator, iterators.MultithreadIterator, iterators.MultiprocessIterator],
)
@pytest.mark.parametrize("stop_iteration", [3, 7])
def test_sampler_resumed_trainer_repeats_batches_and_losses(
    tmp_path, iterator_class, stop_iteration
):
    x, labels, _, _ = make_clustered_split(40, 0, id_count=8)

    def run_training(iterations, snapshot=None):
        model, steps = chainer.links.Linear(32, 4, initialW=x[:4]), []

        def loss(x, t):
            y = softmargin_triplet_loss(model(x), t)
            steps.append((t.tolist(), y.item()))
            return y

        sampler = IdentitySampler(labels, 3, 2, seed=5)
        batches = iterator_class(
            chainer.datasets.TupleDataset(x, labels), sampler.batch_size, order_sampler=sampler
        )
        updater = training.StandardUpdater(
            batches, chainer.optimizers.Adam().setup(model), loss_func=loss
        )
        trainer = training.Trainer(updater, (iterations, "iteration"), tmp_path)
        trainer.extend(
            training.extensions.snapshot(filename="snapshot"), trigger=(iterations, "iteration")
        )
        if snapshot:
            chainer.serializers.load_npz(snapshot, trainer)
        trainer.run()
        return steps

    expected_steps = run_training(30)
    assert run_training(stop_iteration) + run_training(30, tmp_path / "snapshot") == expected_steps


def sample_orders(sampler, order, epoch_count):
    return [tuple(order := sampler(np.array(order), 0)) for _ in range(epoch_count)]


@pytest.mark.parametrize(
    ("labels", "p", "k"), [(np.arange(8), 4, 2), (np.arange(7), 1, 1), (np.arange(9) // 3, 2, 3)]
)
def test_sampler_small_data_set_does_not_repeat_orders(labels, p, k):
    orders = sample_orders(IdentitySampler(labels, p, k), range(len(labels)), 500)
    assert len(set(orders)) == 500
    for epoch in 0, 68, 300:
        resumed = sample_orders(IdentitySampler(labels, p, k), orders[epoch], 50)
        assert resumed == orders[epoch + 1 : epoch + 51]


@pytest.mark.parametrize(("identity_count", "order_count"), [(1, 1), (3, 5), (4, 23)])
def test_sampler_exhausted_orders_cycle_through_all(identity_count, order_count):
    labels = np.arange(identity_count)
    orders = sample_orders(IdentitySampler(labels, 1, 1), labels, 200)
    assert len(set(orders[100:])) >= order_count
    assert sample_orders(IdentitySampler(labels, 1, 1), orders[149], 50) == orders[150:]
