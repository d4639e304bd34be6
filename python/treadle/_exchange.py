"""The parts of DLPack interoperability that are implemented in Python."""

import sys
from typing import Any

from treadle._core.arrays import Array


class SharedArray:
    """An array that DLPack exports without a copy."""

    def __init__(self, x: Array) -> None:
        self._array = Array(x)  # a later item assignment to `x` does not affect this value

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> object:
        return self._array.__dlpack__(copy=bool(copy), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


def share(x: Array) -> SharedArray:
    """Wraps a CUDA array so that any library's `from_dlpack` is zero-copy, as with `copy=False`.

    JAX requires it, since it does not forward `copy`. A write to the shared memory changes `x`.
    """
    return SharedArray(x)


def caller_supports_cuda() -> bool:
    """CPU-only builds of PyTorch and JAX reject a CUDA device type, but accept a host copy."""
    frame = sys._getframe().f_back
    package = frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""
    if package == "torch":
        return bool(sys.modules["torch"].cuda.is_available())
    if package == "jax":
        try:
            sys.modules["jax"].devices("cuda")
        except RuntimeError:
            return False
    return True
