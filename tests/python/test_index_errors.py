"""An out-of-range index invalidates only the results that depend on it, and never any state."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

MODES = pytest.mark.parametrize("wrap", [lambda f: f, tr.compile], ids=["eager", "compiled"])


def set_item(x, index):
    x = x + 0
    x[index] = 1
    return x


@MODES
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("take", lambda x, i: tr.take(x, i, axis=0)),
        ("take_along_axis", lambda x, i: tr.take_along_axis(x, tr.reshape(i, (3, 1)), axis=1)),
        ("index", lambda x, i: x[i]),
        ("index", lambda x, i: x[i, i]),
        ("set", set_item),
        ("index_add", lambda x, i: tr.index_add(x, 0, i, x)),
        ("embedding", lambda x, i: F.embedding(i, x)),
        ("embedding", lambda x, i: tr.grad(lambda w: tr.sum(F.embedding(i, w)))(x)),
        ("one_hot", lambda x, i: F.one_hot(i, 3)),
        ("cross_entropy", F.cross_entropy),
        ("cross_entropy", lambda x, i: tr.grad(F.cross_entropy)(x, i)),
    ],
)
def test_error_names_the_operation(wrap, name, function):
    result = wrap(function)(tr.ones((3, 3)), tr.asarray([0, 3, 1]))
    for _ in range(2):
        with pytest.raises(IndexError, match=f"^{name}: "):
            result.tolist()


@MODES
def test_results_of_the_same_run_stay_readable(wrap):
    def compute(x, invalid, valid):
        return x[invalid] * 2, x[valid] * 2, tr.sum(x), x + 1

    x = tr.asarray([1.0, 2.0])
    failed, *others = results = wrap(compute)(x, tr.asarray([2]), tr.asarray([1]))
    tr.eval(results)
    assert [y.tolist() for y in others] == [[4], 3, [2, 3]]
    with pytest.raises(IndexError):
        failed.tolist()
    derived, unrelated = wrap(lambda a, b: (a + 1, b + 1))(failed, others[0])
    tr.eval([derived, unrelated])
    assert unrelated.tolist() == [5]
    with pytest.raises(IndexError):
        derived.tolist()


def train(wrap, batches, make_optimizer):
    """Returns the losses, which nothing has read, the model and the optimizer."""
    tr.random.seed(0)
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    optimizer = make_optimizer(model.parameters())

    @wrap
    def step(tokens, labels):
        compute_loss = tr.value_and_grad(
            lambda: F.cross_entropy(model(tokens), labels), model.parameters()
        )
        loss, gradients = compute_loss()
        optimizer.step(gradients)
        return loss

    return [step(*map(tr.asarray, batch)) for batch in batches], model, optimizer


def read_state(model):
    state = model.state_dict()
    return {name: np.asarray(x) for name, x in state.items() if "num_batches" not in name}


VALID = [([0, 1, 4], [0, 2, 1]), ([3, 2, 2], [1, 1, 0])]


@MODES
@pytest.mark.parametrize(
    "make_optimizer", [tr.optim.Adam, lambda p: tr.optim.SGD(p, lr=0.1, momentum=0.9)]
)
def test_training_continues_as_if_the_invalid_step_had_not_run(wrap, make_optimizer):
    _, expected_model, _ = train(wrap, VALID, make_optimizer)
    batches = [VALID[0], ([0, 5, 1], [0, 1, 2]), VALID[1]]
    losses, model, _ = train(wrap, batches, make_optimizer)
    assert np.isfinite(losses[0].item())
    with pytest.raises(IndexError, match=r"^embedding: "):
        losses[1].item()
    assert np.isfinite(losses[2].item())
    np.testing.assert_equal(read_state(model), read_state(expected_model))


@MODES
def test_skipped_step_is_reported_once_if_its_loss_is_never_read(wrap):
    _, expected_model, _ = train(wrap, VALID[:1], tr.optim.Adam)
    _, model, _ = train(wrap, [VALID[0], ([0, 1, 2], [0, 3, 1])], tr.optim.Adam)
    with pytest.raises(IndexError, match=r"^cross_entropy: .* skipped"):
        model[2].weight.tolist()
    assert model[2].weight.tolist() == expected_model[2].weight.tolist()


@MODES
def test_random_state_survives(wrap):
    table = tr.ones((10, 4))
    sample = wrap(lambda tokens: table[tokens] + tr.random.uniform(shape=(4,)))
    with pytest.raises(IndexError):
        sample(tr.asarray([10])).tolist()
    assert 1 <= tr.min(sample(tr.asarray([1]))).item() < 2
    assert len(tr.random.get_state().tolist()) == 3


@MODES
@pytest.mark.parametrize("check_count", [1, 40])  # more than the rollback kernel can test
def test_buffer_survives_an_invalid_argument(wrap, check_count):
    module = nn.Module()
    module.register_buffer("total", tr.asarray(np.full(5001, 7, np.float32)))

    @wrap
    def accumulate(x):
        module.total += x

    table, increment = tr.asarray([1.0, 2.0]), tr.zeros(1)
    for i in range(check_count):
        increment = increment + table[tr.asarray([2 if i == 0 else 0])]
        tr.eval(increment)
    with pytest.raises(IndexError, match=r"^index: "):
        accumulate(increment)
        module.total.tolist()
    accumulate(table[tr.asarray([1])])
    assert module.total.tolist() == [9] * 5001


def test_returned_value_of_skipped_update_is_invalid():
    total, table = tr.Parameter([1.0]), tr.asarray([2.0])

    @tr.compile
    def accumulate(index):
        total[...] = total + table[index]
        return total + 0

    result = accumulate(tr.asarray([1]))
    for _ in range(2):
        with pytest.raises(IndexError):
            result.item()
    assert accumulate(tr.asarray([0])).item() == 3


def test_compiled_call_updates_all_state_or_none():
    last, total, table = tr.Parameter([0.0]), tr.Parameter([1.0]), tr.asarray([2.0])

    @tr.compile
    def step(x, index):
        last[...] = x
        total[...] = total + table[index]

    step(tr.asarray([7.0]), tr.asarray([1]))
    with pytest.raises(IndexError, match="skipped"):
        total.item()
    assert (last.item(), total.item()) == (0, 1)


def test_unrelated_error_does_not_hide_a_skipped_update():
    bias, table = tr.Parameter([1.0]), tr.asarray([2.0])
    bias[...] = table[tr.asarray([1])]
    with pytest.raises(IndexError):
        table[tr.asarray([5])].item()
    with pytest.raises(IndexError, match="skipped"):
        bias.item()
    assert bias.item() == 1


@pytest.mark.parametrize("addition_count", range(9, 17))  # around the depth that is evaluated early
def test_assigning_a_deep_graph_to_state(addition_count):
    bias = tr.Parameter([0.0, 0.0])
    value = tr.asarray(np.ones((1 << 20, 2), np.float32))[tr.asarray([3])][0]
    for _ in range(addition_count):
        value = value + 1
    bias[...] = value
    assert bias.tolist() == [1 + addition_count] * 2


@MODES
def test_step_does_not_wait_for_a_gathered_parameter_twice(wrap):
    weight = tr.Parameter(tr.asarray([1.0, 2.0])[tr.asarray([1, 0])])

    @wrap
    def step(index):
        weight[...] = weight + weight[index]

    step(tr.asarray([0]))
    step(tr.asarray([2]))  # it would raise here if it waited
    with pytest.raises(IndexError, match="skipped"):
        weight.tolist()
    assert weight.tolist() == [4, 3]


def test_storing_a_gathered_argument_does_not_deadlock():
    last, total, table = tr.Parameter([0.0]), tr.Parameter([0.0]), tr.asarray([2.0])

    @tr.compile
    def store(x):
        last[...] = x

    @tr.compile
    def increment():
        total[...] = total + 1

    with ThreadPoolExecutor(2) as pool:
        stores = pool.submit(lambda: [store(table[tr.asarray([0])]) for _ in range(200)])
        increments = pool.submit(lambda: [increment() for _ in range(2000)])
        stores.result(timeout=120), increments.result(timeout=120)
    assert (last.item(), total.item()) == (2, 2000)
