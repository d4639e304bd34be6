"""Tracks the Python objects that existed before a traced call, and guards what the call reads.

An object is *captured* once it is reached from the function, its arguments or a module's globals.
It *escapes* when it is used other than through an access path: passed to a call, iterated, or
assigned to a variable. All the contents of an escaped container are guarded, and so is every
attribute of an escaped object whose name the code reads from an unknown object.
"""

import gc
import itertools
import logging
import operator
import types
import typing
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle import _purity
from treadle._core.arrays import Array
from treadle._core.transforms import GuardAccess, read_location

AddGuard = Callable[[GuardAccess, Any, Any, str], list[Any]]
MISSING: Any = object()
_UNION_TYPES = types.UnionType, type(typing.SupportsInt | None)


def _is_instance(value: object, classes: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, never runs the object's code."""
    return issubclass(type(value), classes)


def _get_instance_attributes(value: object) -> dict[str, Any]:
    found = read_location(GuardAccess.ATTRIBUTE, value, "__dict__")
    return found[0] if found and type(found[0]) is dict else {}


def _read_lru_cache(function: Any) -> tuple[dict[Any, Any], list[Any]]:
    """Returns the dict and the cached results of a `functools.lru_cache` wrapper.

    Only `gc.get_referents` exposes them. For a bounded cache, whose dict holds opaque list nodes,
    it lists each key followed by its result, and then the dict.
    """
    referents = gc.get_referents(function)
    attributes = _get_instance_attributes(function)
    cache = [each for each in referents if type(each) is dict and each is not attributes][-1]
    if function.cache_info().maxsize is None:
        return cache, list(cache.values())
    key_ids = {id(key) for key in cache}
    return cache, [result for key, result in itertools.pairwise(referents) if id(key) in key_ids]


class CapturedState:
    def __init__(self, add_guard: AddGuard, share_argument: Callable[[Array], None]) -> None:
        self._add_guard, self._share_argument = add_guard, share_argument
        # Each captured object and its source expression, by id. Holding it keeps the id unique.
        self._objects: dict[int, tuple[Any, str]] = {}
        self._guarded_locations: set[tuple[GuardAccess, int, Any]] = set()
        self._escaped: dict[int, Any] = {}
        self._reflected: set[int] = set()
        self._unresolved_attributes: set[tuple[str, bool]] = set()
        # Captured functions that have not run yet, with the class that defines each, if any.
        self._pending_functions: dict[types.CodeType, list[Any]] = defaultdict(list)
        self._pending_methods: dict[types.CodeType, list[tuple[type, str]]] = defaultdict(list)
        self._cells: dict[str, list[types.CellType]] = defaultdict(list)
        # Each escaped `lru_cache` wrapper, and its miss count when it escaped.
        self._cache_miss_counts: dict[Any, int] = {}
        self.used_arrays: list[Array] = []
        self.unguardable_value = ""

    def is_captured(self, value: object) -> bool:
        return id(value) in self._objects

    def has_function(self, code: types.CodeType) -> bool:
        return code in self._pending_functions

    def get_description(self, value: object) -> str:
        return self._objects[id(value)][1]

    def find_updated_cache(self) -> str | None:
        """Returns the description of an `lru_cache` wrapper that stored a result while tracing."""
        for function, miss_count in self._cache_miss_counts.items():
            info = function.cache_info()
            if info.misses != miss_count and info.maxsize != 0:
                return self.get_description(function)
        return None

    def report_unguardable(self, description: str) -> None:
        self.unguardable_value = self.unguardable_value or description

    def capture(self, value: Any, description: str) -> None:
        cls = type(value)
        if cls in _purity.SCALAR_TYPES or id(value) in self._objects:
            return
        self._objects[id(value)] = value, description
        if issubclass(cls, Array):
            self._share_argument(value)
        elif cls is types.FunctionType and not _purity.is_trusted(
            value.__globals__.get("__name__")
        ):
            self._pending_functions[value.__code__].append(value)
        elif issubclass(cls, type):
            self._capture_class(value)
        elif cls is not types.ModuleType:
            self.capture(cls, cls.__name__)
            for name, member in self._list_trusted_members(value):
                self.capture(member, f"{description}.{name}")

    def _capture_class(self, cls: type) -> None:
        self.capture(type(cls), type(cls).__name__)
        for base in cls.__mro__:
            self.capture(base, base.__name__)
            if _purity.is_immutable_class(base) or _purity.is_trusted(base.__module__):
                continue
            # Operators and trusted code call methods without naming them in inspected code.
            for name, member in list(vars(base).items()):
                wrapped = _purity.WRAPPER_ATTRIBUTES.get(type(member), ())
                for function in (member, *(getattr(member, each) for each in wrapped)):
                    if type(function) is types.FunctionType:
                        self.capture(function, f"{base.__name__}.{name}")
                        self._pending_methods[function.__code__].append((cls, name))
                    elif callable(function) and not _is_instance(function, type):
                        self.capture(function, f"{base.__name__}.{name}")

    def _list_trusted_members(self, value: Any) -> list[tuple[str, Any]]:
        """The callables that `value` calls from code that is not inspected, such as submodules."""
        cls = type(value)
        if cls is types.FunctionType:
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            members = [(name, self._peek(cell, "cell_contents")) for name, cell in cells]
        elif cls in _purity.WRAPPER_ATTRIBUTES:
            members = [(name, getattr(value, name)) for name in _purity.WRAPPER_ATTRIBUTES[cls]]
        elif issubclass(cls, weakref.ref):
            members = [("referent", weakref.ref.__call__(value))]
            return [member for member in members if member[1] is not None]
        elif any(_purity.is_trusted(base.__module__) for base in cls.__mro__):
            members = list(_get_instance_attributes(value).items())
        else:
            members = [("__wrapped__", self._peek(value, "__wrapped__"))]
        return [(name, member) for name, member in members if callable(member)]

    @staticmethod
    def _peek(owner: Any, name: str) -> Any:
        return next(iter(read_location(GuardAccess.ATTRIBUTE, owner, name)), MISSING)

    def _read(self, access: GuardAccess, owner: Any, key: Any, description: str) -> list[Any]:
        """Returns the values at a location, and guards them if `owner` is captured."""
        location = access, id(owner), key
        # What a later read finds was either guarded then, or assigned by the function.
        if id(owner) not in self._objects or location in self._guarded_locations:
            return read_location(access, owner, key)
        self._guarded_locations.add(location)
        values = self._add_guard(access, owner, key, description)
        suffix = "[...]" if access is GuardAccess.CONTENTS else ""
        for value in values:
            self.capture(value, description + suffix)
        return values

    def read_attribute(self, owner: Any, name: str, description: str | None = None) -> Any:
        cls = owner if _is_instance(owner, type) else type(owner)
        if _purity.is_immutable_class(cls) and cls is owner:
            return self._peek(owner, name)
        if not self.is_captured(owner):
            if not self.is_captured(cls) or name in _get_instance_attributes(owner):
                return self._peek(owner, name)
            self.read_attribute(cls, name)  # a new instance of a captured class
            return self._peek(owner, name)
        value = self._peek(owner, name)
        is_compared_by_value = type(value) in _purity.SCALAR_TYPES or type(value) is tuple
        is_class_dict = cls is owner and name == "__dict__"
        if is_class_dict or not (is_compared_by_value or value is self._peek(owner, name)):
            self.escape_all_attributes(owner)  # a new view of its state, such as `ndarray.T`
            return value
        description = description or f"{self.get_description(owner)}.{name}"
        return next(iter(self._read(GuardAccess.ATTRIBUTE, owner, name, description)), MISSING)

    def read_item(self, owner: Any, key: Any, description: str) -> Any:
        return next(iter(self._read(GuardAccess.ITEM, owner, key, description)), MISSING)

    def read_cells(self, name: str) -> None:
        """Guards the variable `name` in the closures of the captured functions that have run."""
        for cell in self._cells.get(name, ()):
            self.read_attribute(cell, "cell_contents", name)

    def enter_code(self, code: types.CodeType) -> None:
        """Guards the captured functions that a new frame of `code` may belong to."""
        for cls, name in self._pending_methods.pop(code, ()):
            self.read_attribute(cls, name)
        functions = self._pending_functions.get(code, [])
        while functions:
            function = functions.pop()
            self.capture(function.__globals__, "globals()")
            self.read_attribute(function, "__code__")
            for name in "__defaults__", "__kwdefaults__":
                if getattr(function, name):
                    description = f"the default arguments of {function.__name__}"
                    defaults = self.read_attribute(function, name, description)
                    self._read(GuardAccess.CONTENTS, defaults, None, description)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self.capture(cell, name)
                self._cells[name].append(cell)

    def add_unresolved_attribute(self, name: str, is_store: bool) -> None:
        if (name, is_store) not in self._unresolved_attributes:
            self._unresolved_attributes.add((name, is_store))
            for owner in list(self._escaped.values()):
                self._escape_attribute(owner, name, is_store)

    def _escape_attribute(self, owner: Any, name: str, is_store: bool) -> None:
        if is_store or self._peek(owner, name) is not MISSING:
            value = self.read_attribute(owner, name)
            if not (is_store and _is_instance(value, Array)):
                self.escape(value)

    def escape(self, value: Any) -> None:
        """Guards what code could read from `value` without naming it in an access path."""
        cls = type(value)
        if id(value) not in self._objects or id(value) in self._escaped:
            return
        self._escaped[id(value)] = value
        description = self.get_description(value)
        if issubclass(cls, Array):
            self.used_arrays.append(value)
            return
        if not _purity.can_guard(value):
            self.report_unguardable(f"{description} (of type {cls.__name__})")
            return
        if issubclass(cls, _purity.CONTAINER_TYPES):
            for element in self._read(GuardAccess.CONTENTS, value, None, description):
                self.escape(element)
        elif issubclass(cls, _purity.BUFFER_TYPES):
            self._read(GuardAccess.BUFFER, value, None, description)
            for name in "dtype", "_mask":  # the mask of a masked array
                self._escape_attribute(value, name, False)
        elif issubclass(cls, (types.BuiltinFunctionType, types.MethodWrapperType)):
            if not _is_instance(value.__self__, (types.NoneType, types.ModuleType, type)):
                self.escape(self.read_attribute(value, "__self__", description))
        elif cls in _purity.WRAPPER_ATTRIBUTES:
            for name in _purity.WRAPPER_ATTRIBUTES[cls]:
                self.escape(self.read_attribute(value, name))
            if _purity.is_reflective_function(value):
                self.escape_all_attributes(value.args)
            elif _purity.is_structural_function(value):
                self.escape_namespaces((value.args, value.keywords))
        elif issubclass(cls, _purity.MAPPING_VIEW_TYPES):
            # Reading the mapping as an item also guards its identity with other references to it.
            referents = gc.get_referents(value)
            self.capture(referents, description)
            self.escape(self.read_item(referents, 0, description))
        elif cls is operator.attrgetter:
            for name in ".".join(value.__reduce__()[1]).split("."):
                self.add_unresolved_attribute(name, False)
                self.add_unresolved_attribute(name, True)
        elif issubclass(cls, _UNION_TYPES):
            for member in value.__args__:
                self.capture(member, description)
                self.escape(member)
        elif issubclass(cls, type):
            for name in _purity.list_protocol_members(value):
                self.add_unresolved_attribute(name, True)  # also guards the objects that lack it
        elif cls is _purity.LRU_CACHE_TYPE:
            self._escape_cached_results(value)
            self._escape_trusted_members(value)
        elif not issubclass(cls, types.ModuleType):
            self._escape_trusted_members(value)
        for name, is_store in list(self._unresolved_attributes):
            self._escape_attribute(value, name, is_store)

    def _escape_cached_results(self, function: Any) -> None:
        """Guards the current entries of an `lru_cache`. Later entries do not invalidate a trace."""
        if _purity.is_trusted(self._peek(function, "__module__")):
            return
        self._cache_miss_counts[function] = function.cache_info().misses
        description = f"{self.get_description(function)}(...)"
        cache, results = _read_lru_cache(function)
        self.capture(cache, description)
        for key in list(cache):
            self.read_item(cache, key, description)
        for result in results:
            self.capture(result, description)
            self.escape(result)

    def _escape_trusted_members(self, value: Any) -> None:
        if type(value) is types.FunctionType and not _purity.is_trusted(value.__module__):
            return
        # Treadle reads only `forward` and the submodules of a module that has no built-in layer.
        is_layer = getattr(type(value), "_is_builtin_layer", None)
        for name, member in self._list_trusted_members(value):
            if (
                is_layer is not False
                or name == "forward"
                or hasattr(type(member), "_is_builtin_layer")
            ):
                self.escape(member)
        if _purity.is_numpy_class(type(value)):  # such as a polynomial, with its coefficients
            for name, member in _get_instance_attributes(value).items():
                if _is_instance(member, np.ndarray):
                    attributes = self.read_attribute(value, "__dict__")
                    description = f"{self.get_description(value)}.{name}"
                    self.escape(self.read_item(attributes, name, description))
        for name, member in _get_instance_attributes(value).items() if is_layer else ():
            if _is_instance(member, (list, *_purity.BUFFER_TYPES)) and not name.startswith("_"):
                self.escape(self.read_attribute(value, name))

    def guard_log_level(self, logger: Any) -> None:
        """Guards what `isEnabledFor` and `getEffectiveLevel` read from a logger or an adapter."""
        while _is_instance(logger, logging.LoggerAdapter):
            logger = self.read_attribute(logger, "logger")
        if not _is_instance(logger, logging.Logger):
            return
        self.capture(logger, f"getLogger({logger.name!r})")
        self.read_attribute(logger, "disabled")
        self.read_attribute(self.read_attribute(logger, "manager"), "_disable")
        while logger is not None and not self.read_attribute(logger, "level"):
            logger = self.read_attribute(logger, "parent")

    def escape_namespaces(self, value: Any) -> None:
        """Guards each `SimpleNamespace` in `value`, whose native `==` and `repr` read all of it."""
        pending, visited = [value], set()
        while pending:
            value = pending.pop()
            if type(value) in _purity.SCALAR_TYPES or id(value) in visited:
                continue
            visited.add(id(value))
            if _is_instance(value, _purity.CONTAINER_TYPES):
                pending += read_location(GuardAccess.CONTENTS, value, None)
            elif _is_instance(value, _purity.MAPPING_VIEW_TYPES):
                pending += gc.get_referents(value)
            elif type(value) is types.MethodWrapperType:
                pending.append(value.__self__)
            elif _is_instance(value, types.SimpleNamespace):
                description = self.get_description(value) if self.is_captured(value) else None
                attributes = self.read_attribute(value, "__dict__", description)
                self.escape(attributes)
                pending.append(attributes)

    def escape_all_attributes(self, value: Any) -> None:
        """Like `escape`, for a value whose attributes may be accessed by computed names."""
        self.escape(value)
        cls = type(value)
        if cls in _purity.SCALAR_TYPES or id(value) in self._reflected:
            return
        if issubclass(cls, _purity.CONTAINER_TYPES):
            self._reflected.add(id(value))
            for element in read_location(GuardAccess.CONTENTS, value, None):
                self.escape_all_attributes(element)
            self._reflected.remove(id(value))
            return
        if issubclass(cls, _purity.MAPPING_VIEW_TYPES) and self.is_captured(value):
            self.escape_all_attributes(gc.get_referents(value)[0])
            return
        if not self.is_captured(value) or issubclass(cls, (Array, *_purity.BUFFER_TYPES)):
            return
        self._reflected.add(id(value))
        if cls is types.ModuleType and (
            _purity.is_trusted(value.__name__) or value.__name__ in ("math", "operator")
        ):
            return
        is_class = issubclass(cls, type)
        if not is_class and self._peek(value, "__dict__") is not MISSING:
            self.escape(self.read_attribute(value, "__dict__", self.get_description(value)))
        for base in (value if is_class else cls).__mro__:
            if not _purity.is_immutable_class(base) and not _purity.is_trusted(base.__module__):
                for name in [name for name in vars(base) if not name.startswith(("__", "_abc_"))]:
                    self._escape_attribute(value, name, False)
