"""Records which Python state a function reads while `compile` traces it.

A `sys.settrace` hook resolves the access paths of each line just before the line runs, and adds a
guard for each step that starts at a captured object. `python/src/guards.h` checks the guards.
"""

import dataclasses
import importlib.util
import logging
import random
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle import _purity
from treadle._bytecode import AccessPath, Line, Step, analyze_code
from treadle._captured_state import MISSING, AddGuard, CapturedState
from treadle._core.arrays import Array
from treadle._tree import get_leaves

_METADATA_ATTRIBUTES = {"shape", "ndim", "size", "dtype", "device", "itemsize", "nbytes"}
_NATIVE_METHOD_TYPES = types.MethodDescriptorType, types.WrapperDescriptorType
_LOG_LEVEL_QUERIES = {"isEnabledFor", "getEffectiveLevel", "__repr__"}
_EMPTY_LINE = Line()


class Recording(NamedTuple):
    result: Any
    used_arrays: list[Array]  # the captured arrays whose values the function may have used
    unguardable_value: str  # describes the first value that has no guard, or is empty
    retrace_reason: str  # if not empty, the trace must not be reused


class _Recorder:
    def __init__(self, state: CapturedState) -> None:
        self.state: CapturedState | None = state  # None once the recording has ended
        self.new_imports: list[str] = []  # modules that were not loaded before their `import`
        self._suspending_frame: types.FrameType | None = None  # nothing below it is inspected
        # Lines that use a reflective or structural builtin through an alias or a `partial`.
        self._reclassified_lines: dict[tuple[types.CodeType, int], Line] = {}

    def on_call(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if self._suspending_frame is not None or self.state is None:
            return None
        code, module_name = frame.f_code, frame.f_globals.get("__name__")
        if _purity.is_trusted(module_name) and not _purity.is_diagnostic(module_name):
            return None
        first_argument = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else MISSING
        if module_name == "logging" and code.co_name in _LOG_LEVEL_QUERIES:
            self.state.guard_log_level(first_argument)
        if (
            _purity.is_diagnostic(module_name)
            or code.co_name == "__del__"
            or _purity.is_output_stream(first_argument)
        ):
            self._suspending_frame = frame
            return self._on_suspended_event
        is_library_helper = _purity.is_standard_library(module_name) and not self._get_caller(frame)
        if is_library_helper and not self.state.has_function(code):
            return None  # trusted code called it
        if code is random.Random.seed.__code__ and frame.f_locals.get("a") is None:
            self.state.report_unguardable("an unseeded random number generator")
        if getattr(sys.modules.get(module_name or ""), "__dict__", None) is frame.f_globals:
            self.state.capture(frame.f_globals, "globals()")
        self.state.enter_code(code)
        if "__class__" in code.co_freevars:  # `super()` uses these without loading them
            self.state.escape(first_argument)
            for base in type(first_argument).__mro__:
                self.state.escape(base)
        return self._on_event

    def _on_suspended_event(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._suspending_frame = None
            if self.state is not None and issubclass(type(argument), logging.Logger):
                self.state.capture(argument, f"getLogger({argument.name!r})")
                self.state.escape(argument)
        return self._on_suspended_event

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        state = self.state
        if state is None or self._suspending_frame is not None:
            return self._on_event
        if event == "line":
            self._record_line(state, frame)
        elif event == "return":
            line = self._get_line(frame)
            if line.is_reflective or line.is_structural:  # a generator may not resume after this
                self._record_line(state, frame)
            caller = self._get_caller(frame)
            if caller is not None:
                _escape_operand(state, self._get_line(caller), argument)
        return self._on_event

    def _get_line(self, frame: types.FrameType) -> Line:
        line = self._reclassified_lines.get((frame.f_code, frame.f_lineno))
        return line or analyze_code(frame.f_code).get(frame.f_lineno, _EMPTY_LINE)

    def _record_line(self, state: CapturedState, frame: types.FrameType) -> None:
        line, variables = self._get_line(frame), frame.f_locals
        for name, level in line.imports:
            self._record_import(state, frame, "." * level + name)
        for name, is_store in line.unresolved_attributes:
            state.add_unresolved_attribute(name, is_store)
        operands: list[Any] = []
        for path in line.paths:
            root, start = _read_root(state, frame, variables, path), len(operands)
            _record_path(state, path, root, variables, operands.append)
            # `analyze_code` classifies the uses of a builtin by its own name.
            is_builtin_name = not path.steps and frame.f_builtins.get(path.root.name) is root
            for operand in operands[start:]:
                state.escape(operand)
                if not is_builtin_name:
                    line = self._reclassify_line(frame, line, operand)
        for operand in operands:
            _escape_operand(state, line, operand)

    def _reclassify_line(self, frame: types.FrameType, line: Line, operand: Any) -> Line:
        if _purity.is_reflective_function(operand):
            line = dataclasses.replace(line, is_reflective=True)
        elif _purity.is_structural_function(operand):
            line = dataclasses.replace(line, is_structural=True)
        else:
            return line
        self._reclassified_lines[frame.f_code, frame.f_lineno] = line
        return line

    def _get_caller(self, frame: types.FrameType) -> types.FrameType | None:
        """Returns the calling frame if it is inspected."""
        caller = frame.f_back
        return caller if caller is not None and caller.f_trace == self._on_event else None

    def _record_import(self, state: CapturedState, frame: types.FrameType, name: str) -> None:
        package = frame.f_globals.get("__package__")
        name = importlib.util.resolve_name(name, package) if package else name
        if name not in sys.modules:
            self.new_imports.append(name)
            return
        state.capture(sys.modules[name], name)
        state.escape(sys.modules[name])


def _escape_operand(state: CapturedState, line: Line, value: Any) -> None:
    """Guards the attributes of `value` that `line` may read without naming them."""
    if line.is_reflective:
        state.escape_all_attributes(value)
    if line.is_reflective or line.is_structural:
        state.escape_namespaces(value)


def _read_root(
    state: CapturedState, frame: types.FrameType, variables: Any, path: AccessPath
) -> Any:
    scope, name = path.root
    if scope == "cell":
        state.read_cells(name)
    if scope != "global" or (variables is not frame.f_globals and _is_class_variable(frame, name)):
        return variables.get(name, MISSING)
    value = state.read_item(frame.f_globals, name, name)
    if value is MISSING and path.use != "store":
        value = frame.f_builtins.get(name, MISSING)
        state.capture(value, name)
    return value


def _is_class_variable(frame: types.FrameType, name: str) -> bool:
    is_function = frame.f_code.co_flags & 1  # CO_OPTIMIZED
    return not is_function and name in frame.f_locals


def _record_path(
    state: CapturedState,
    path: AccessPath,
    value: Any,
    variables: Any,
    escape: Callable[[Any], None],
) -> None:
    """Follows `path` from `value`, its root, as far as that is possible without running code."""
    for index, step in enumerate(path.steps):
        if type(value) is types.ModuleType:
            state.capture(value, value.__name__)
        is_array = issubclass(type(value), (Array, np.ndarray))
        if is_array and step.kind == "attribute" and step.key in _METADATA_ATTRIBUTES:
            if not issubclass(type(value), Array):  # the trace tracks those of a Treadle array
                _guard_metadata(state, value)
            return
        member = MISSING if value is MISSING else _read_step(state, value, step, variables, escape)
        if member is MISSING:
            is_last_store = path.use == "store" and index == len(path.steps) - 1
            for later in path.steps[index + 1 :] if not is_last_store else ():
                if later.kind == "attribute":
                    state.add_unresolved_attribute(later.key, path.use == "store")
            return
        value = member
    is_array = issubclass(type(value), Array)
    if path.use == "length" and type(value) is np.ndarray:
        _guard_metadata(state, value)
    elif path.use == "value" or (path.use != "identity" and not is_array):
        escape(value)


def _guard_metadata(state: CapturedState, array: Any) -> None:
    state.escape(state.read_attribute(array, "shape"))
    state.read_attribute(array, "dtype")


def _read_step(
    state: CapturedState, owner: Any, step: Step, variables: Any, escape: Callable[[Any], None]
) -> Any:
    """Returns the value that `step` leads to, or MISSING if finding it would run code."""
    cls = type(owner)
    if step.kind != "attribute":
        key = variables.get(step.key, MISSING) if step.kind == "variable item" else step.key
        if (cls is dict and type(key) in (str, int)) or (cls in (list, tuple) and type(key) is int):
            name = state.get_description(owner) if state.is_captured(owner) else ""
            return state.read_item(owner, key, f"{name}[{key!r}]")
        escape(owner)
        state.escape(key)
        return MISSING
    if cls in _purity.SCALAR_TYPES or (issubclass(cls, Array) and not cls.__dictoffset__):
        state.escape(owner)
        return MISSING
    is_container = issubclass(cls, _purity.CONTAINER_TYPES + _purity.MAPPING_VIEW_TYPES)
    if is_container or issubclass(cls, _purity.BUFFER_TYPES) or not _purity.can_guard(owner):
        escape(owner)
    member = state.read_attribute(owner, step.key)
    member_type = type(member)
    if member_type is types.ClassMethodDescriptorType and not _purity.can_guard(member):
        state.report_unguardable(member.__qualname__)
    if cls is types.ModuleType or not hasattr(member_type, "__get__"):
        return member
    # An inspected method records what it reads from `owner`. Other code may read anything.
    is_function = member_type is types.FunctionType
    is_inspected = member_type in _purity.WRAPPER_ATTRIBUTES or (
        is_function and not _purity.is_trusted(member.__module__)
    )
    if member_type in _NATIVE_METHOD_TYPES and not is_container:
        state.escape_all_attributes(owner)  # such as `object.__reduce_ex__`
    elif not is_inspected:
        state.escape(owner)
    escape(member)
    return member if is_function else MISSING


def _is_shareable_result(state: CapturedState, leaf: object) -> bool:
    """Whether every replay may return this same object."""
    is_immutable = type(leaf).__hash__ not in (None, object.__hash__)
    return is_immutable or leaf is None or isinstance(leaf, Array | type) or state.is_captured(leaf)


def record_call(
    f: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    objects: list[Any],
    add_guard: AddGuard,
    share_argument: Callable[[Array], None],
) -> Recording:
    """Calls `f(*args, **kwargs)`. `objects` are the leaves of the arguments that have state."""
    state = CapturedState(add_guard, share_argument)
    for value in objects:
        state.capture(value, f"argument {type(value).__name__}")
    state.capture(f, getattr(f, "__name__", type(f).__name__))
    state.escape(f)
    if type(f) is not types.FunctionType or _purity.is_trusted(f.__module__):
        for value in objects:  # no inspected frame may receive them
            state.escape(value)

    recorder, previous_hook = _Recorder(state), sys.gettrace()
    hook = recorder.on_call
    sys.settrace(hook)
    try:
        result = f(*args, **kwargs)
    finally:
        recorder.state = None
        is_complete = sys.gettrace() is hook
        if is_complete or sys.gettrace() is None:
            sys.settrace(previous_hook)

    retrace_reason = ""
    # The next trace can guard a new module or cache entry. A failed import adds no module.
    for name in recorder.new_imports:
        if name in sys.modules:
            retrace_reason = f"it imports {name}"
    if updated_cache := state.find_updated_cache():
        retrace_reason = f"it adds an entry to the cache of {updated_cache}"
    if not is_complete:
        retrace_reason = "a debugger replaced the trace hook"
    for leaf in get_leaves(result):
        if not _is_shareable_result(state, leaf):
            retrace_reason = f"it returns a new {type(leaf).__name__}"
    return Recording(result, state.used_arrays, state.unguardable_value, retrace_reason)
