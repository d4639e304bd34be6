"""The inspection namespace of the array API standard."""

from treadle._core import arrays, dtypes
from treadle._core.arrays import Device
from treadle._core.dtypes import DType


class Info:
    """The array API's inspection namespace."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional features. Data-dependent shapes are not supported."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 8}

    def default_device(self) -> Device:
        """The device on which arrays are created by default."""
        return arrays.default_device()

    def devices(self) -> list[Device]:
        """Every device on this machine."""
        return arrays.devices()

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """The default dtype of each kind."""
        return {"real floating": dtypes.float32, "integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(
        self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The dtypes of `device` by name, optionally filtered by `kind` as in `isdtype`."""
        has_float64 = (device or self.default_device()).has_float64
        return {
            name: dtype
            for name, dtype in vars(dtypes).items()
            if isinstance(dtype, DType)
            and (has_float64 or dtype is not dtypes.float64)
            and (kind is None or arrays.isdtype(dtype, kind))
        }
