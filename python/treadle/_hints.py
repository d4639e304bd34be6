"""AttributeError messages that suggest Treadle's replacement for a NumPy or PyTorch name."""

import treadle
from treadle._core import functional
from treadle._core.arrays import Array
from treadle._info import Info

_REPLACEMENTS = {
    name: replacement
    for replacement, names in {
        "tr.asarray(data)": "array as_tensor from_numpy tensor",
        "tr.astype(x, dtype)": "float half long",
        "tr.clip": "clamp",
        "tr.concat": "cat concatenate hstack vstack",
        "tr.cumulative_sum": "cumsum",
        "tr.expand_dims": "unsqueeze",
        "tr.grad or tr.value_and_grad": "backward requires_grad requires_grad_",
        "tr.index_add": "at bincount index_add_ scatter_add scatter_add_",
        "tr.permute_dims": "permute swapaxes transpose",
        "tr.random.normal(shape=...)": "randn",
        "tr.random.uniform(shape=...)": "rand",
        "tr.reshape": "flatten ravel view",
        "tr.stop_gradient": "detach",
        "tr.take_along_axis": "gather",
        "np.asarray(x)": "cpu numpy",
    }.items()
    for name in names.split()
}


def _get_hint(name: str) -> str:
    if name in _REPLACEMENTS:
        return f": use {_REPLACEMENTS[name]}"
    for prefix, module in (("tr", treadle), ("tr.nn.functional", functional)):
        if not name.startswith("_") and callable(vars(module).get(name)):
            return f": use the function {prefix}.{name}"
    return ""


def raise_module_attribute_error(name: str) -> object:
    is_dtype = name.rstrip("0123456789") in ("int", "uint", "float", "complex")
    hint = f": its dtypes are {', '.join(Info().dtypes())}" if is_dtype else _get_hint(name)
    raise AttributeError(f"module 'treadle' has no attribute '{name}'{hint}")


def raise_array_attribute_error(x: Array, name: str) -> object:
    raise AttributeError(f"'{type(x).__name__}' object has no attribute '{name}'{_get_hint(name)}")
