"""The interface of a benchmarked library, and the timing method that all libraries share."""

import math
import statistics
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from case import Array, Case, Input, Kind, Ops

Call = Callable[[], Any]  # starts the work, and returns an array or a sequence of them
Samples = list[NDArray[Any]]

LEARNING_RATE = 1e-3
_RUNS = 5
_RUN_SECONDS = 0.02
_IDLE_SECONDS = 1.0
_RAMP_SECONDS = 0.3
_SLOW_SECONDS = 0.25  # a call this slow is not worth repeating
_SAMPLED_ELEMENTS = 4096
_CHECKED_STEPS = 3  # the later losses depend on the gradients and the optimizer


class Library(ABC):
    ops: Ops
    startup_program: str  # a program that computes something on the device and reads it
    _last_timed = -math.inf

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Its "version", and what it knows of the "device" and "driver"."""

    @abstractmethod
    def upload(self, values: NDArray[Any]) -> Array: ...

    @abstractmethod
    def download(self, x: Array) -> NDArray[Any]: ...

    @abstractmethod
    def wait(self, last: Any = None) -> None:
        """Returns when all work is done, of which `last` is the latest result."""

    @abstractmethod
    def prepare(self, case: Case, mode: str, arrays: list[Array]) -> Call:
        """For a backward case the last array is the cotangent; a step returns its loss."""

    def upload_inputs(self, case: Case) -> list[Array]:
        arrays = [self.upload(item.generate_values(i)) for i, item in enumerate(case.inputs)]
        if case.kind is Kind.BACKWARD:
            cotangent = Input(self.get_result_shape(case, arrays), case.inputs[0].dtype)
            arrays.append(self.upload(cotangent.generate_values(len(arrays))))
        return arrays

    def get_result_shape(self, case: Case, arrays: list[Array]) -> tuple[int, ...]:
        return tuple(case.function(self.ops, *arrays).shape)

    def run_once(self, case: Case, mode: str) -> None:
        self.wait(self.prepare(case, mode, self.upload_inputs(case))())

    def measure(self, case: Case, mode: str) -> tuple[float, Samples]:
        """The seconds that the case takes, and a sample of its results."""
        if case.kind is Kind.START:
            return self._time_start(), []
        if case.kind is Kind.FIRST_STEP:
            return self._time_first_step(case, mode)
        call = self._make_call(case, mode)
        if case.kind is Kind.STEP:
            losses = [self.sample_elements(call()) for _ in range(_CHECKED_STEPS)]
            return self.measure_seconds_per_call(call), losses
        return self.measure_seconds_per_call(call), self._sample_results(call())

    def measure_seconds_per_call(self, call: Call) -> float:
        def run(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                last = call()
            self.wait(last)
            return (time.perf_counter() - start) / calls

        run(1)
        seconds = run(1)
        if seconds > _SLOW_SECONDS:
            return seconds
        # An idle GPU lowers its clocks, and takes a few tenths of a second to raise them again.
        if time.perf_counter() - self._last_timed > _IDLE_SECONDS:
            deadline = time.perf_counter() + _RAMP_SECONDS
            while time.perf_counter() < deadline:
                seconds = run(math.ceil(_RUN_SECONDS / seconds))
        self._last_timed = time.perf_counter()
        for _ in range(2):  # the warm-up, which also finds how many calls fill a run
            seconds = run(math.ceil(_RUN_SECONDS / seconds))
        return statistics.median(run(math.ceil(_RUN_SECONDS / seconds)) for _ in range(_RUNS))

    def _make_call(self, case: Case, mode: str) -> Call:
        if case.kind is Kind.UPLOAD:
            values = case.inputs[0].generate_values(0)
            return lambda: self.upload(values)
        call = self.prepare(case, mode, self.upload_inputs(case))
        return (lambda: self.download(call())) if case.kind is Kind.READ_BACK else call

    def _sample_results(self, results: Any) -> Samples:
        return [
            self.sample_elements(x)
            for x in (results if isinstance(results, Sequence) else [results])
        ]

    def sample_elements(self, x: Array) -> NDArray[Any]:
        size = math.prod(x.shape)
        step = max(size // _SAMPLED_ELEMENTS, 1)
        while math.gcd(step, size) > 1:  # otherwise the sample would cover only a few columns
            step += 1
        if isinstance(x, np.ndarray):
            return x.reshape(-1)[::step].copy()
        return np.array(self.download(self.ops.reshape(x, (-1,))[::step]))

    def _time_start(self) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-u", "-c", self.startup_program]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            if not process.stdout or not process.stdout.readline():
                raise RuntimeError("the program printed no result")
            return time.perf_counter() - start

    def _time_first_step(self, case: Case, mode: str) -> tuple[float, Samples]:
        arrays = self.upload_inputs(case)
        self.wait(arrays)
        start = time.perf_counter()
        loss = self.prepare(case, mode, arrays)()
        self.wait(loss)
        return time.perf_counter() - start, self._sample_results(loss)


def replace_float_inputs(
    case: Case, arrays: Sequence[Array], floats: Sequence[Array]
) -> list[Array]:
    """`arrays`, with `floats` in place of those that have gradients."""
    replaced = dict(zip(case.float_indices, floats, strict=True))
    return [replaced.get(i, x) for i, x in enumerate(arrays)]
