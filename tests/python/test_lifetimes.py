"""Memory retained by arrays, memory limits, and the propagation of deferred errors."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from treadle.nn import functional as F

MIB = 1 << 20


def measure_memory_growth(step, step_count):
    step()
    before = tr.stats()["bytes_in_use"]
    for _ in range(step_count):
        step()
    return tr.stats()["bytes_in_use"] - before


def test_unevaluated_moving_average_has_bounded_memory():
    weights = tr.asarray(np.zeros(MIB // 4, "f4"))
    average = tr.zeros_like(weights)

    def step():
        weights[...] = weights + 1
        tr.eval(weights)
        average[...] = 0.5 * average + 0.5 * weights

    assert measure_memory_growth(step, 100) < 20 * MIB
    np.testing.assert_allclose(average, 100)


def test_state_assigned_under_grad_does_not_keep_the_tape():
    weights = tr.nn.Parameter(tr.asarray(np.ones(MIB // 4, "f4")))
    total = tr.zeros(())

    def loss():
        value = tr.mean(weights * weights)
        total[...] = total + value
        return value

    def step():
        weights[...] = weights - tr.grad(loss, weights)()
        tr.eval(weights, total)

    assert measure_memory_growth(step, 30) < 4 * MIB


def test_index_error_propagates_only_to_dependent_arrays():
    x = tr.asarray([10, 20, 30])
    invalid, valid = x[tr.asarray([0, 7])], x[tr.asarray([0, 2])]
    tr.eval(invalid)
    assert valid.tolist() == [10, 30]
    written = tr.asarray([1.0, 2, 3])
    written[tr.asarray([7])] = 9
    for corrupted in (invalid, invalid, tr.sum(invalid) + 1, written, written):
        with pytest.raises(IndexError):
            corrupted.tolist()
    assert (valid + 1).tolist() == [11, 31]


def test_an_index_error_survives_thousands_of_runs():
    x = tr.asarray([1, 2])[tr.asarray([2])]
    for _ in range(4200):
        x = x + 1
        tr.eval(x)
    with pytest.raises(IndexError):
        x.tolist()


def test_labels_are_checked_when_only_the_gradient_is_read():
    with pytest.raises(IndexError):
        tr.grad(lambda w: F.cross_entropy(w, tr.asarray([0, 7])))(tr.ones((2, 3))).tolist()


def test_gradients_propagate_across_threads():
    with ThreadPoolExecutor(1) as pool:
        gradient = tr.grad(lambda x: tr.sum(x) + pool.submit(lambda: tr.sum(x * x)).result())
        assert gradient(tr.asarray([3.0])).tolist() == [7]


def test_grad_of_parameter_copies_raises():
    model = tr.nn.Linear(2, 2)
    with pytest.raises(ValueError, match="reads none"):
        tr.grad(lambda: tr.sum(model(tr.ones(2))), model.state_dict())()


def test_state_created_in_compiled_function_persists():
    state = {}

    @tr.compile
    def accumulate(x):
        if not state:
            state["total"] = tr.zeros_like(x)
        state["total"] += x
        return state["total"] * 1

    assert [accumulate(tr.ones(())).item() for _ in range(3)] == [1, 2, 3]


def test_memory_limit_is_enforced_and_can_be_removed():
    x = tr.asarray(np.ones(MIB, "f4"))
    limit = tr.stats()["bytes_in_use"] + 10 * MIB
    assert tr.set_memory_limit(limit) is None
    try:
        results = [x + i for i in range(3)]
        with pytest.raises(MemoryError, match=f"memory limit of {limit}"):
            tr.eval(results)
        assert results[1][0].item() == 2
        with pytest.raises(ValueError, match="bytes must be >= 0"):
            tr.set_memory_limit(-1)
    finally:
        assert tr.set_memory_limit(None, tr.default_device()) == limit
    tr.eval(results)
    assert [result[-1].item() for result in results] == [1, 2, 3]


def test_all_devices_work_concurrently():
    values = np.arange(12, dtype="f4").reshape(3, 4)
    gram = tr.compile(lambda x: x @ x.T)
    devices = tr.devices()

    def run_worker(index):
        source_device, target_device = (
            devices[index % len(devices)],
            devices[(index + 1) % len(devices)],
        )
        x = tr.asarray(values, device=source_device)
        gradient = tr.grad(lambda x: tr.sum(gram(x.to_device(target_device))))(x)
        moved = gram(gram(x).to_device(target_device))
        tr.eval(gradient, moved)
        assert (gradient.device, moved.device) == (source_device, target_device)
        np.testing.assert_array_equal(gradient, np.tile(2 * values.sum(0), (3, 1)))
        np.testing.assert_array_equal(moved, np.linalg.matrix_power(values @ values.T, 2))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_worker, range(4 * len(devices))))


def test_an_unrolled_loop_over_slices_compiles_few_kernels():
    def reverse(x):
        return tr.stack([x[i] * 2 for i in reversed(range(len(x)))])

    values = np.arange(4000, dtype="f4").reshape(1000, 4)
    before = tr.stats()["compilations"]
    np.testing.assert_array_equal(tr.compile(reverse)(tr.asarray(values)), 2 * values[::-1])
    assert tr.stats()["compilations"] - before < 20


def test_memory_is_bounded_with_changing_shapes():
    bench = Path(__file__).parents[2] / "bench" / "soak.py"
    command = [sys.executable, bench, "shapes", "--steps", "20000"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    in_use, cached, host = np.loadtxt(lines[1:])[5:, 1:].T
    assert np.ptp(in_use) == 0
    assert cached[-1] < 1.05 * cached[0]
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):  # ASan quarantines freed memory
        assert host[-1] - host[0] < 2  # MiB, or 260 bytes a step


def test_collected_results_release_their_inputs():
    weight, before = tr.ones((1024, 2)), tr.stats()["bytes_in_use"]
    batch_bytes, batch_count = 1 << 20, 160
    results = [
        tr.sum(tr.asarray(np.full((256, 1024), i, np.float32)) @ weight) for i in range(batch_count)
    ]
    assert tr.stats()["bytes_in_use"] - before < batch_count * batch_bytes // 2
    assert [results[i].item() for i in (1, 2, 128)] == [i * 2**19 for i in (1, 2, 128)]
