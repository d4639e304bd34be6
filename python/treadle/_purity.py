"""Classifies the code and the objects that a traced function uses, by how they can be guarded."""

import _json
import array
import collections
import contextvars
import enum
import functools
import logging
import operator
import re
import sys
import threading
import types
import typing
import weakref
from typing import Any

import numpy as np

# Packages whose Python code is not inspected: their results depend on their arguments alone.
# Treadle's modules report changes to their attributes themselves.
_TRUSTED_PACKAGES = {"treadle", "numpy", "abc", "enum", "re", "typing"}
# Packages whose effects happen only while tracing, along with those of everything that they call.
_DIAGNOSTIC_PACKAGES = {"logging", "warnings", "_py_warnings", "importlib", "_frozen_importlib"}
# Packages whose native functions depend on their arguments alone.
_PURE_PACKAGES = {
    *("builtins", "math", "cmath", "itertools", "unicodedata", "binascii", "zlib", "sys"),
    *("_abc", "_bisect", "_codecs", "_collections", "_functools", "_hashlib", "_heapq", "_json"),
    *("_operator", "_sre", "_statistics", "_string", "_struct", "_typing", "_warnings", "_weakref"),
    *("collections", "treadle", "numpy"),
    "nanobind",  # property accessors, which are reached only through their object
}
_IMPURE_NAMES = {
    "builtins": {"globals", "input", "open"},
    "numpy": {"fromfile", "genfromtxt", "load", "loadtxt", "save", "savetxt", "savez"},
    "treadle": {"load", "load_checkpoint", "stats"},
}

SCALAR_TYPES = frozenset({types.NoneType, bool, int, float, complex, str, bytes})
CONTAINER_TYPES = (list, tuple, dict, set, frozenset, collections.deque)
BUFFER_TYPES = (np.ndarray, bytearray, memoryview, array.array)
MAPPING_VIEW_TYPES: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
LRU_CACHE_TYPE = type(functools.cache(len))
# Native types whose state is all in attributes, with the names of those that a call reads.
WRAPPER_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    _json.make_scanner: (
        *("object_hook", "object_pairs_hook"),
        *("parse_float", "parse_int", "parse_constant"),
    ),
}
# Native types with no state that a result can depend on, other than attributes and contents.
_TRANSPARENT_TYPES = (
    *SCALAR_TYPES,
    *CONTAINER_TYPES,
    *BUFFER_TYPES,
    *MAPPING_VIEW_TYPES,
    *WRAPPER_ATTRIBUTES,
    operator.attrgetter,
    *(type, range, enum.Enum, re.Pattern, operator.itemgetter, BaseException, weakref.ref),
    *(types.CodeType, types.FunctionType, types.ModuleType, types.SimpleNamespace),
    *(types.GenericAlias, types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, contextvars.Token),
    *(type(threading.Lock()), type(threading.RLock()), LRU_CACHE_TYPE),
    *(logging.Logger, type(vars(collections.namedtuple("Pair", "first"))["first"])),
)
_IMMUTABLE_PACKAGES = {"datetime", "decimal", "typing", "treadle", "numpy"}
_IMMUTABLE_TYPE_FLAG = 1 << 8


def _get_package(module_name: object) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


def is_trusted(module_name: object) -> bool:
    return _get_package(module_name) in _TRUSTED_PACKAGES or is_diagnostic(module_name)


def is_diagnostic(module_name: object) -> bool:
    return _get_package(module_name) in _DIAGNOSTIC_PACKAGES


def is_standard_library(module_name: object) -> bool:
    return _get_package(module_name) in sys.stdlib_module_names


def is_numpy_class(cls: type) -> bool:
    return _get_package(cls.__module__) == "numpy"


def is_output_stream(value: object) -> bool:
    return value is sys.stdout or value is sys.stderr


def is_immutable_class(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE_FLAG)


def _unwrap_partial(value: object) -> object:
    while type(value) is functools.partial:
        value = value.func
    return value


def is_reflective_function(value: object) -> bool:
    """Whether `value` is a builtin that accesses attributes by name, or a `partial` of one."""
    function = _unwrap_partial(value)
    return any(function is each for each in (getattr, hasattr, setattr, delattr, vars, dir))


def is_structural_function(value: object) -> bool:
    """Whether `value` is a builtin that compares or formats objects, or a `partial` of one."""
    function = _unwrap_partial(value)
    if type(function) is types.MethodWrapperType:
        return issubclass(type(function.__self__), types.SimpleNamespace)
    comparisons = operator.eq, operator.ne, operator.contains, operator.countOf, operator.indexOf
    return any(function is each for each in (str, repr, ascii, format, operator.mod, *comparisons))


def list_protocol_members(cls: type) -> list[str]:
    """Returns the attributes that `isinstance(..., cls)` looks up, if `cls` is a protocol."""
    if not (vars(cls).get("_is_protocol") and getattr(cls, "_is_runtime_protocol", False)):
        return []
    # `typing.get_protocol_members` requires Python 3.13.
    return sorted(vars(typing)["_get_protocol_attrs"](cls))


def _has_native_state(cls: type) -> bool:
    return any(
        base.__basicsize__ > object.__basicsize__
        and (
            is_immutable_class(base)
            or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        )
        for base in cls.__mro__
    )


def _is_pure_function(module_name: object, name: str) -> bool:
    if module_name == "numpy.random.mtrand" or name in _IMPURE_NAMES.get(
        _get_package(module_name), ()
    ):
        return False
    is_constructor = name == "__new__"
    return _get_package(module_name) in _PURE_PACKAGES or name == "fspath" or is_constructor


def can_guard(value: Any) -> bool:
    """Whether all that a use of `value` depends on is in attributes, contents or Python code."""
    cls = type(value)
    if cls is types.FunctionType:
        return not is_trusted(value.__module__) or (
            value.__name__ not in _IMPURE_NAMES.get(_get_package(value.__module__), ())
        )
    if issubclass(cls, np.ndarray):
        return not value.dtype.hasobject
    if issubclass(cls, _TRANSPARENT_TYPES) or not _has_native_state(cls) or is_output_stream(value):
        return True
    if cls is types.ClassMethodDescriptorType:
        return _is_pure_function(value.__objclass__.__module__, value.__name__)
    if issubclass(cls, (types.BuiltinFunctionType, types.MethodWrapperType)):
        owner = value.__self__
        if isinstance(owner, type):
            return _is_pure_function(owner.__module__, value.__name__)
        if owner is None or isinstance(owner, types.ModuleType):
            return _is_pure_function(value.__module__ or "builtins", value.__name__)
        return can_guard(owner)
    if hasattr(cls, "__next__") or str(cls.__module__).startswith("numpy.random"):
        return False
    is_treadle_object = _get_package(cls.__module__) == "treadle"
    if (
        not is_treadle_object and callable(value) and hasattr(value, "__name__")
    ):  # a native function
        module_name = getattr(value, "__module__", None) or cls.__module__
        return _is_pure_function(module_name, value.__name__)
    return any(_get_package(base.__module__) in _IMMUTABLE_PACKAGES for base in cls.__mro__)
