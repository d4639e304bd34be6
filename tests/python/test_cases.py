"""Runs the case table: values against float64, gradients against finite differences."""

import functools
import itertools
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from cases import ELEMENTWISE, OPERATIONS
from cases.case import CaseConfig
from namespaces import evaluate_on_device, evaluate_on_host
from support import (
    ALL_FLOATS,
    DTYPES,
    VIEWS,
    as_list,
    assert_gradient_close,
    assert_matches,
    compute_vjp,
    make_directional_derivative,
    round_to_dtype,
    upload,
)

import treadle as tr


@dataclass
class Argument:
    dtype: str
    values: np.ndarray
    array: tr.Array
    stored_shape: tuple  # 1 on broadcast axes, along which derivatives perturb elements equally


@functools.lru_cache(maxsize=64)
def make_argument(name, spec, dtype, input_kind, sizes, small_integers):
    rng = np.random.default_rng(zlib.crc32(f"{name} {spec} {dtype} {input_kind}".encode()))
    shape = stored_shape = spec.get_shape(input_kind)
    if input_kind == "broadcast" and len(shape) > 1 and spec.shape != "broadcastable":
        axis = ord(name[0]) % 2 - 2 if len(shape) > 2 else 0
        stored_shape = tuple(1 if i == axis % len(shape) else size for i, size in enumerate(shape))
    values = round_to_dtype(
        spec.sample_values(rng, stored_shape, dtype, dict(sizes), small_integers), dtype
    )
    array = upload(values, dtype, input_kind if input_kind in VIEWS else None)
    return Argument(
        dtype, np.broadcast_to(values, shape), tr.broadcast_to(array, shape), stored_shape
    )


@functools.lru_cache(maxsize=64)
def make_cotangent(shape, dtype, output_index):
    values = round_to_dtype(np.random.default_rng(output_index).uniform(-1, 1, shape), dtype)
    return values, upload(values, dtype)


class CaseRunner:
    """Samples the inputs of one `CaseConfig`, and evaluates it on the host and on the device."""

    def __init__(self, config):
        self.config = config
        self.dtypes = as_list(config.operation.get_result_dtype(config.dtype))
        self.is_floating = self.dtypes[0] in ALL_FLOATS
        sizes = tuple(config.sizes.items())
        self.arguments = {
            name: make_argument(
                name, spec, spec.dtype or config.dtype, config.kind, sizes, self.is_floating
            )
            for name, spec in config.form.inputs.items()
        }
        self.primals = {
            name: argument
            for name, argument in self.arguments.items()
            if argument.dtype in ALL_FLOATS and self.is_floating and config.operation.has_gradient
        }

    def compute_on_host(self, *primals):
        names = {name: argument.values for name, argument in self.arguments.items()}
        if self.is_floating and self.config.dtype not in ALL_FLOATS:
            promoted_names = [
                name for name, spec in self.config.form.inputs.items() if not spec.dtype
            ]
            names |= {name: names[name].astype("f8") for name in promoted_names}
        names |= zip(self.primals, primals, strict=False)
        names["case_dtype"] = self.config.dtype
        return as_list(evaluate_on_host(self.config.form.expression, **self.config.sizes, **names))

    def compute_on_device(self, *primals):
        names = {name: argument.array for name, argument in self.arguments.items()}
        names |= zip(self.primals, primals, strict=False)
        names["case_dtype"] = getattr(tr, self.config.dtype)
        return as_list(
            evaluate_on_device(self.config.form.expression, **self.config.sizes, **names)
        )

    def make_cotangents(self, outputs):
        """Returns the host and device cotangents of the floating-point `outputs`."""
        count = len(outputs) if len(self.dtypes) == 1 else 1
        pairs = [make_cotangent(outputs[i].shape, self.dtypes[0], i) for i in range(count)]
        return [values for values, _ in pairs], [array for _, array in pairs]

    @functools.cached_property
    def results(self):
        """The outputs and the gradients, not yet evaluated."""
        outputs = self.compute_on_device()
        if not self.primals:
            return outputs, []
        cotangents = self.make_cotangents(outputs)[1]
        floats, gradients = compute_vjp(
            lambda *primals: self.compute_on_device(*primals)[: len(cotangents)],
            [argument.array for argument in self.primals.values()],
            cotangents,
        )
        return floats + outputs[len(floats) :], gradients

    def check_results(self):
        outputs, gradients = self.results
        tr.eval(*outputs, *gradients)
        dtypes = self.dtypes * (len(outputs) // len(self.dtypes))
        for actual, expected, dtype in zip(outputs, self.compute_on_host(), dtypes, strict=True):
            assert_matches(actual, expected, dtype, self.config.rounding_count)

        values = [argument.values for argument in self.primals.values()]
        weights = self.make_cotangents(outputs)[0]
        for i, (argument, gradient) in enumerate(
            zip(self.primals.values(), gradients, strict=True)
        ):
            differentiate = make_directional_derivative(
                lambda *x: self.compute_on_host(*x)[: len(weights)], values, i, weights
            )
            shape = argument.values.shape
            if self.config.kind == "empty" and np.isnan(differentiate(np.ones(shape))):
                assert gradient.shape == shape  # the result is the mean of zero elements
                continue
            rounding_count = max(self.config.rounding_count, 2)
            assert_gradient_close(
                gradient,
                shape,
                differentiate,
                argument.dtype,
                rounding_count,
                argument.stored_shape,
            )


ELEMENTWISE_CONFIGS = sorted(
    (config for operation in ELEMENTWISE for config in operation.list_configs()),
    key=lambda config: (config.dtype, config.kind),
)
OTHER_CONFIGS = [
    config
    for operation in OPERATIONS
    if operation not in ELEMENTWISE
    for config in operation.list_configs()
]


@functools.lru_cache(maxsize=1)
def evaluate_fused_cases(dtype, kind):
    """Evaluates all elementwise cases together, so that they fuse and fewer kernels compile."""
    runners = {
        config: CaseRunner(config)
        for config in ELEMENTWISE_CONFIGS
        if (config.dtype, config.kind) == (dtype, kind)
    }
    arrays = []
    for runner in runners.values():
        try:
            arrays += itertools.chain(*runner.results)
        except (TypeError, ValueError, IndexError):
            continue  # the case's own test raises the error again
    tr.eval(*arrays)
    return runners


@pytest.mark.parametrize("config", ELEMENTWISE_CONFIGS, ids=str)
def test_elementwise(config):
    evaluate_fused_cases(config.dtype, config.kind)[config].check_results()


@pytest.mark.parametrize("config", OTHER_CONFIGS, ids=str)
def test_operation(config):
    runner = CaseRunner(config)
    if config.kind == "empty" and config.operation.name in ("max", "min", "argmax", "argmin"):
        try:
            runner.compute_on_host()
        except ValueError:
            with pytest.raises(ValueError, match="zero elements"):
                runner.compute_on_device()
            return
    runner.check_results()


@pytest.mark.parametrize(
    "config",
    [
        CaseConfig(operation, operation.forms[0], "float32", "odd")
        for operation in OPERATIONS
        if operation.checks_second_derivative
    ],
    ids=str,
)
def test_second_derivative(config):
    """Differentiates <result², weights> twice, so that the cotangents also have gradients."""
    runner = CaseRunner(config)
    primals = list(runner.primals.values())
    ((weights,), (device_weights,)) = runner.make_cotangents(runner.compute_on_host())
    rng = np.random.default_rng(0)
    first_directions = [
        round_to_dtype(rng.uniform(-1, 1, argument.values.shape)) for argument in primals
    ]
    argnums = tuple(range(len(primals)))

    def compute_first_derivative(*arrays):
        loss = tr.grad(
            lambda *x: tr.sum(runner.compute_on_device(*x)[0] ** 2 * device_weights), argnums
        )
        return sum(
            tr.sum(g * upload(u)) for g, u in zip(loss(*arrays), first_directions, strict=True)
        )

    def compute_perturbed_loss(argument, first_step, second_offset):
        values = [
            p.values + first_step * u + (second_offset if p is argument else 0)
            for p, u in zip(primals, first_directions, strict=True)
        ]
        return np.sum(runner.compute_on_host(*values)[0] ** 2 * weights)

    def differentiate(argument, direction):
        step = 2.0**-14
        corners = (
            a * b * compute_perturbed_loss(argument, a * step, b * step * direction)
            for a in (1, -1)
            for b in (1, -1)
        )
        return sum(corners) / (4 * step * step)

    gradients = tr.grad(compute_first_derivative, argnums)(
        *(argument.array for argument in primals)
    )
    tr.eval(*gradients)
    for argument, gradient in zip(primals, gradients, strict=True):
        assert_gradient_close(
            gradient,
            argument.values.shape,
            functools.partial(differentiate, argument),
            rounding_count=3 * max(config.rounding_count, 2),
        )


@pytest.mark.parametrize(
    "config",
    [
        CaseConfig(operation, operation.forms[0], dtype, "odd")
        for operation in OPERATIONS
        for dtype in DTYPES
        if dtype not in operation.dtypes
    ],
    ids=str,
)
def test_unsupported_dtypes_raise(config):
    with pytest.raises(TypeError, match=config.operation.name.split(".")[-1]):
        CaseRunner(config).compute_on_device()


# Functions that do not map arrays to arrays. Other modules test them.
RUNTIME_FUNCTIONS = """
can_cast ceilings clear_caches compile default_device devices estimate eval explain
finfo from_dlpack grad iinfo isdtype profile random.get_state random.seed random.set_state
reset_peak_bytes result_type stats stop_gradient synchronize value_and_grad vjp warmup
export load load_checkpoint save save_checkpoint set_memory_limit share missing_back_ends
"""


def test_no_public_function_is_missing_from_the_table():
    modules = {"": tr, "F.": tr.nn.functional, "fann.": tr.nn.fann, "random.": tr.random}
    public = {
        prefix + name
        for prefix, module in modules.items()
        for name, value in vars(module).items()
        if callable(value) and not isinstance(value, type) and not name.startswith("_")
    }
    aliases = {"real", "conj"}  # forms of `positive`
    assert public - aliases - {operation.name for operation in OPERATIONS} == set(
        RUNTIME_FUNCTIONS.split()
    )
