"""Each library runs in a process of its own, so that a crash or a hang costs one result."""

import importlib
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from case import Selection, get_value_pool
from suites import SUITES

_SETTINGS = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Without it the provider is hidden wherever ONNX Runtime's own search finds no GPU, as in some
    # virtual machines. It still takes the fastest adapter.
    "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
    "JAX_COMPILATION_CACHE_DIR": str(Path(tempfile.gettempdir(), "treadle-compare-jax")),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}
_CACHE_DIRECTORY_VARIABLES = (
    "TREADLE_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR JAX_COMPILATION_CACHE_DIR "
    "CUDA_CACHE_PATH __GL_SHADER_DISK_CACHE_PATH MESA_SHADER_CACHE_DIR"
)


class WorkerError(Exception):
    """A library raised an error, crashed or took too long."""


class Worker:
    def __init__(
        self, library: str, selection: Selection, timeout: float, **environment: str
    ) -> None:
        self._arguments = (library, selection, _SETTINGS | environment)
        self._timeout = timeout
        self._start()

    def request(self, method: str, *arguments: str) -> Any:
        """Calls a method of the library. The first argument, if any, names a case."""
        try:
            self._pipe.send((method, *arguments))
            if self._pipe.poll(self._timeout):
                response = self._pipe.recv()
            else:
                response = self._restart(f"no response in {self._timeout:g} s")
        except (EOFError, OSError):
            self._process.join(5)
            response = self._restart(f"the process ended with status {self._process.exitcode}")
        if isinstance(response, WorkerError):
            raise response
        return response

    def close(self) -> None:
        """Lets the process exit normally, so that it can save its caches."""
        self._pipe.close()

    def join(self) -> None:
        self.close()
        self._process.join(10)
        self._process.kill()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(child_pipe, *self._arguments), daemon=True
        )
        self._process.start()
        child_pipe.close()

    def _restart(self, reason: str) -> WorkerError:
        self._process.kill()
        self._start()
        return WorkerError(reason)


@contextmanager
def start_worker_with_empty_caches(
    library: str, selection: Selection, timeout: float
) -> Iterator[Worker]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        directories = {
            name: tempfile.mkdtemp(dir=root) for name in _CACHE_DIRECTORY_VARIABLES.split()
        }
        worker = Worker(library, selection, timeout, **directories)
        try:
            yield worker
        finally:
            worker.join()


def _to_worker_error(error: Exception) -> WorkerError:
    return WorkerError(" ".join(f"{type(error).__name__}: {error}".split())[:600])


def _serve(pipe: Connection, name: str, selection: Selection, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    cases = {case.name: case for case in SUITES[selection.suite].list_cases(selection)}
    try:
        library = importlib.import_module(f"library_{name}").Adapter()
    except Exception as error:
        pipe.recv()
        pipe.send(_to_worker_error(error))
        return
    get_value_pool()
    while True:
        try:
            method, *arguments = pipe.recv()
        except EOFError:
            return
        try:
            response = getattr(library, method)(*map(cases.get, arguments[:1]), *arguments[1:])
        except Exception as error:
            response = _to_worker_error(error)
            library.wait()  # if the error has left the device unusable, this ends the process
        pipe.send(response)
