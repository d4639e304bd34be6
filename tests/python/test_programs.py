"""Random programs give the same results fused, unfused, compiled and in NumPy."""

import numpy as np
import pytest
from namespaces import evaluate_on_device, evaluate_on_host
from programs import ProgramGenerator
from support import (
    assert_gradient_close,
    assert_matches,
    compute_vjp,
    get_max_magnitude,
    get_seeds,
    make_directional_derivative,
    sample_normal,
    upload,
)

import treadle as tr


@pytest.mark.parametrize("seed", get_seeds(8))
def test_program(seed):
    program = ProgramGenerator(seed).generate_program()
    print(program)
    values = list(program.inputs.values())
    expected_outputs = program.run(evaluate_on_host, values)
    output_count = len(program.outputs)
    weights = [
        sample_normal(*np.shape(expected), seed=i) for i, expected in enumerate(expected_outputs)
    ]
    cotangents = [upload(g) for g in weights]

    def run_fused(*arrays, on_step=lambda x: None):
        def f(*primals):
            return program.run(evaluate_on_device, primals, on_step)

        return (
            compute_vjp(f, arrays, cotangents) if program.dtype == "float32" else (f(*arrays), [])
        )

    def run_unfused(*arrays):
        return run_fused(*arrays, on_step=tr.eval)

    def run_compiled(*arrays):
        step = tr.compile(run_fused)
        step(*map(tr.zeros_like, arrays))  # so that the real call is a replay
        return step(*arrays)

    first_gradients = None
    for run_program in (run_fused, run_unfused, run_compiled):
        outputs, gradients = run_program(*(upload(x, program.dtype) for x in values))
        tr.eval(*outputs[:output_count], *gradients)
        for actual, expected in zip(outputs, expected_outputs, strict=True):
            assert_matches(actual, expected, program.dtype, program.rounding_count, scale=4)
        first_gradients = first_gradients or [np.asarray(gradient) for gradient in gradients]
        scale = max(map(get_max_magnitude, first_gradients), default=1)
        for gradient, first in zip(gradients, first_gradients, strict=True):
            assert_matches(gradient, first, rounding_count=4 * program.rounding_count, scale=scale)

    for i, gradient in enumerate(gradients):
        differentiate = make_directional_derivative(
            lambda *x: program.run(evaluate_on_host, x), values, i, weights
        )
        assert_gradient_close(
            gradient, values[i].shape, differentiate, rounding_count=4 * program.rounding_count
        )
