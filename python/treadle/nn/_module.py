"""The `Module` base class, which mirrors attribute assignments into a C++ `nn::Module`.

C++ does the traversal, naming, deduplication, loading and conversion, and this class resolves the
dotted names that it returns to Python objects. Only `train` and `apply` recurse here, because a
subclass may override them.
"""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from treadle._core import modules
from treadle._core.arrays import Array, Device, Parameter, asarray
from treadle._types import ArrayLike, DTypeLike, IncompatibleKeys

_MISSING = object()


def _is_trace_equivalent(old: Any, new: Any) -> bool:
    """Whether a trace that read `old` is still valid for `new`."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, dict):
        return _is_trace_equivalent(list(old.items()), list(new.items()))
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(map(_is_trace_equivalent, old, new))
    # In a repr, NaN equals itself, and -0.0 is not 0.0.
    return isinstance(old, numbers.Number | str) and repr(old) == repr(new)


class Module:
    """Base class of networks. Subclasses assign their members as attributes and define `forward`.

    Attributes that are a `Parameter` or a `Module` are registered, as are buffers added with
    `register_buffer`.
    """

    forward: Callable[..., Any]
    _native: modules.State
    _revision: modules.Revision  # invalidates traces when an attribute changes
    _buffers: dict[str, bool]  # whether each is persistent
    # Whether Treadle's own code reads its plain attributes. `compile` guards those that other code
    # reads, so only these need to invalidate traces.
    _is_builtin_layer = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        origins = (base.__module__ for base in cls.__mro__ if base is not Module)
        cls._is_builtin_layer = any(name.startswith("treadle.") for name in origins)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        attributes = object.__getattribute__(self, "__dict__")  # `vars` would access `_revision`
        attributes.update(_native=modules.State(), _revision=modules.Revision(), _buffers={})
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    if not TYPE_CHECKING:  # a type checker would otherwise accept any attribute name

        def __getattribute__(self, name: str) -> Any:
            # Not in `__call__`: a list of layers, or a tied embedding, is used without a call.
            object.__getattribute__(self, "_revision").add_trace_guard()
            return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        previous = vars(self).get(name, _MISSING)
        old = None if previous is _MISSING else previous
        if isinstance(value, Parameter):
            self._native.register_parameter(name, value)
            self._buffers.pop(name, None)
        elif isinstance(value, Module):
            self._native.register_module(name, value._native)
            self._buffers.pop(name, None)
        elif value is None:
            self._native.unregister(name)
        elif name in self._buffers and old is None:
            value = self._native.register_buffer(name, asarray(value), self._buffers[name])
        elif name in self._buffers and isinstance(old, Array):
            value = old if value is old else modules.rebind_buffer(old, value)
            previous = value  # the variable is the same, and traces track variables
        elif isinstance(old, Parameter | Module):
            raise TypeError(
                f"cannot replace the {type(old).__name__} '{name}' with {type(value).__name__}"
            )
        super().__setattr__(name, value)
        current = vars(self).get(name, _MISSING)
        is_member = name in self._buffers or any(
            isinstance(x, Parameter | Module) for x in (old, value)
        )
        is_read_by_treadle = is_member or name == "forward" or self._is_builtin_layer
        if is_read_by_treadle and not _is_trace_equivalent(previous, current):
            self._revision.invalidate_traces()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._revision.invalidate_traces()
        self._native.unregister(name)
        self._buffers.pop(name, None)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Assigns a parameter as an attribute."""
        if not isinstance(param, Parameter | None):
            raise TypeError(
                f"register_parameter: param must be a Parameter, got {type(param).__name__}"
            )
        setattr(self, name, param)

    def register_buffer(self, name: str, tensor: ArrayLike | None, persistent: bool = True) -> None:
        """Registers a copy of `tensor` as non-trainable state.

        A compiled function replays assignments to it. `state_dict` includes it only if
        `persistent`.
        """
        if name in vars(self):
            delattr(self, name)
        self._buffers[name] = persistent
        setattr(self, name, None if tensor is None else asarray(tensor))

    def add_module(self, name: str, module: "Module") -> None:
        """Assigns a module as an attribute."""
        if not isinstance(module, Module):
            raise TypeError(f"add_module: module must be a Module, got {type(module).__name__}")
        setattr(self, name, module)

    def _get_member(self, path: str) -> Any:
        return functools.reduce(getattr, path.split("."), self) if path else self

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """The parameters, recursively, with their dotted names. A tied one is listed once."""
        return [(name, self._get_member(name)) for name, _ in self._native.named_parameters()]

    def parameters(self) -> list[Parameter]:
        """The parameters of this module and its submodules. A tied one is listed once."""
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Array]]:
        """The buffers of this module and its submodules, with their dotted names."""
        return self._native.named_buffers()

    def buffers(self) -> list[Array]:
        """The buffers of this module and its submodules."""
        return [buffer for _, buffer in self.named_buffers()]

    def named_children(self) -> list[tuple[str, "Module"]]:
        """The direct submodules, with their names."""
        return [(name, getattr(self, name)) for name in self._native.list_child_names(False)]

    def children(self) -> list["Module"]:
        """The direct submodules, without duplicates."""
        return [getattr(self, name) for name in self._native.list_child_names(True)]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module and all its descendants, without duplicates, with their dotted names."""
        return [(name, self._get_member(name)) for name in self._native.list_module_names()]

    def modules(self) -> list["Module"]:
        """This module and all its descendants, without duplicates."""
        return [module for _, module in self.named_modules()]

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Calls `fn` on every descendant, and then on this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def state_dict(self) -> dict[str, Array]:
        """The current values of the parameters and buffers, under PyTorch's keys."""
        return {name: asarray(array) for name, array in self._native.named_state()}

    def load_state_dict(
        self, state_dict: Mapping[str, ArrayLike], strict: bool = True
    ) -> IncompatibleKeys:
        """Assigns to the parameters and buffers, which keep their dtypes and devices.

        A ValueError lists every wrong shape and, if `strict`, every missing or unexpected key.
        In that case no state changes. A tied parameter needs only one of its keys, and batch
        norm's `num_batches_tracked` is optional.
        """
        return IncompatibleKeys(*self._native.load_state_dict(state_dict, strict))

    @property
    def training(self) -> bool:
        """The training flag of dropout and batch norm. Compiled functions are guarded on it."""
        return self._native.training()

    @training.setter
    def training(self, mode: bool) -> None:
        self._native.train(mode)

    def train(self, mode: bool = True) -> Self:
        """Sets the training flag of this module and all its descendants."""
        self._native.set_training(mode)
        for child in self.children():  # which may override this method
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def to(self, device: Device | DTypeLike | None = None, dtype: DTypeLike | None = None) -> Self:
        """Moves the parameters and buffers to a device, converts the floats to a dtype, or both."""
        for target in (dtype, device):
            if isinstance(target, Device):
                self._native.to_device(target)
            elif target is not None:
                self._native.to_dtype(target)
        return self

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, bool], bool]:
        internal = "_native", "_revision", "_buffers"
        attributes = {k: v for k, v in vars(self).items() if k not in internal}
        return attributes, self._buffers, self.training

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, bool], bool]) -> None:
        attributes, buffers, self.training = state  # the flag is set before any child is added
        self._buffers.update(buffers)
        for name, value in attributes.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        option_types = int, float, str, tuple
        options = [f"{k}={v!r}" for k, v in vars(self).items() if isinstance(v, option_types)]
        children = "".join(f"\n({name}): {child!r}" for name, child in self.named_children())
        body = ", ".join(options) + children.replace("\n", "\n  ") + ("\n" if children else "")
        return f"{type(self).__name__}({body})"
