"""Extracts from a code object the access paths of each line, such as `self.layers[i].scale`.

Any use of a value that this module does not recognize ends its path. The recorder then guards all
of that value, so an unknown instruction costs precision but not correctness.
"""

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

# Builtins and attributes that reach attributes whose names are not in the bytecode.
_REFLECTIVE_FUNCTIONS = {"getattr", "hasattr", "setattr", "delattr", "vars", "dir"}
_REFLECTIVE_ATTRIBUTES = {"attrgetter", "methodcaller", "format", "__reduce_ex__"}
_REFLECTIVE_ATTRIBUTES |= {"__getattribute__", "__setattr__", "__delattr__"}
# Operations that compare or format their operands, and so read all of a `SimpleNamespace`.
_STRUCTURAL_NAMES = {"str", "repr", "ascii", "format", "index", "count", "__eq__", "__ne__"}
_STRUCTURAL_OPCODES = {"COMPARE_OP", "CONTAINS_OP", "BINARY_MODULO"}
_STRUCTURAL_OPCODES |= {"FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"}
_IGNORED_OPCODES = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PUSH_NULL", "PRECALL"}


class Instruction(NamedTuple):
    """An instruction in a form that is the same for all Python versions."""

    # "variable", "attribute", "item", "constant", or else the name of the opcode
    kind: str
    argument: Any
    is_store: bool
    is_jump_target: bool
    positions: dis.Positions


class Variable(NamedTuple):
    scope: str  # "global", "cell" or "local"
    name: str


class Step(NamedTuple):
    kind: str  # "attribute", "item", or "variable item", whose key is a local variable's name
    key: Any


@dataclass
class AccessPath:
    root: Variable
    steps: list[Step] = field(default_factory=list)
    use: str = "value"  # or "store", "identity" for `is None`, or "length" for `len(...)`


@dataclass
class Line:
    paths: list[AccessPath] = field(default_factory=list)
    # Attributes of unknown objects, as in `f().name`, and whether each is assigned.
    unresolved_attributes: set[tuple[str, bool]] = field(default_factory=set)
    imports: list[tuple[str, int]] = field(default_factory=list)  # module names and levels
    is_reflective: bool = False
    is_structural: bool = False  # compares or formats values


def _classify(opname: str, argument: Any) -> list[tuple[str, Any, bool]]:
    """Returns the kind, argument and `is_store` of each operation in an instruction."""
    if opname.count("_FAST") == 2:  # a superinstruction
        first_is_store, second_is_store = opname.startswith("STORE"), "_STORE" in opname
        return [
            ("variable", Variable("local", argument[0]), first_is_store),
            ("variable", Variable("local", argument[1]), second_is_store),
        ]
    is_store = opname.startswith(("STORE_", "DELETE_"))
    if is_store or opname.startswith("LOAD_"):
        if "_FAST" in opname:
            return [("variable", Variable("local", argument), is_store)]
        if opname.endswith("DEREF"):
            return [("variable", Variable("cell", argument), is_store)]
        if opname.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
            return [("variable", Variable("global", argument), is_store)]
        if opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"):
            return [("attribute", argument, is_store)]
        if opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            return [("constant", argument, False)]
    if opname.endswith("_SUBSCR"):
        return [("item", None, is_store)]
    return [(opname, argument, False)]


def _decode(code: CodeType) -> list[Instruction]:
    instructions, is_jump_target = [], False
    for raw in dis.get_instructions(code):
        is_jump_target |= raw.is_jump_target
        if raw.opname in _IGNORED_OPCODES:
            continue
        opname = "BINARY_SUBSCR" if (raw.opname, raw.argrepr) == ("BINARY_OP", "[]") else raw.opname
        if opname == "BINARY_OP" and raw.argrepr in ("%", "%="):
            opname = "BINARY_MODULO"
        for kind, argument, is_store in _classify(opname, raw.argval):
            positions = raw.positions or dis.Positions()
            instructions.append(Instruction(kind, argument, is_store, is_jump_target, positions))
            is_jump_target = False
    return instructions


def _is_constant_name(instructions: list[Instruction]) -> bool:
    """Whether these are the `"name")` or `"name", constant)` that end a call to `getattr`."""
    kinds = [instruction.kind for instruction in instructions]
    is_last = kinds[:2] == ["constant", "CALL"] or kinds == ["constant", "constant", "CALL"]
    return is_last and isinstance(instructions[0].argument, str)


def _parse_path(
    instructions: list[Instruction], start: int, assigned: set[str]
) -> tuple[AccessPath, int]:
    """Parses the path whose root is `instructions[start]`, and returns the index after it.

    `assigned` has the variables that this line assigned earlier, whose values are not known yet.
    """
    root = instructions[start]
    path, end = AccessPath(root.argument, use="store" if root.is_store else "value"), start + 1
    if root.argument.name in assigned:
        return path, end
    previous = instructions[start - 1]
    callee = previous.argument.name if previous.kind == "variable" else None
    while path.use == "value":
        first, second = (*instructions[end : end + 2], instructions[0], instructions[0])[:2]
        if first.is_jump_target:  # the value may come from another branch
            break
        pair = (first.kind, None if second.is_jump_target else second.kind)
        if first.kind == "attribute":
            step, length = Step("attribute", first.argument), 1
        elif pair == ("COPY", "attribute") and first.argument == 1:  # `x.name += ...`
            step, length = Step("attribute", second.argument), 2
        elif pair == ("constant", "item"):
            step, length = Step("item", first.argument), 2
        elif pair == ("variable", "item") and first.argument.scope == "local":
            if first.is_store or first.argument.name in assigned:
                break
            step, length = Step("variable item", first.argument.name), 2
        elif callee in ("getattr", "hasattr") and _is_constant_name(instructions[end : end + 3]):
            step, length, callee = Step("attribute", first.argument), 1, None
        else:
            if first.kind.endswith("_NONE") or (pair == ("constant", "IS_OP")):
                path.use = "identity"
            elif callee == "len" and (first.kind, first.argument) == ("CALL", 1):
                path.use = "length"
            break
        path.steps.append(step)
        end += length
        if instructions[end - 1].is_store:
            path.use = "store"
    return path, end


def _find_call(instructions: list[Instruction], index: int) -> int:
    """Returns the index of the call whose callee ends at `index`, or else `index`."""
    start = instructions[index].positions
    for i in range(index + 1, len(instructions)):
        other = instructions[i].positions
        same_start = (other.lineno, other.col_offset) == (start.lineno, start.col_offset)
        if same_start and instructions[i].kind in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            return i
    return index


def _mark_reflective_lines(
    instructions: list[Instruction], lines: dict[int, Line], assigned: dict[int, set[str]]
) -> None:
    for index, (kind, argument, _, _, positions) in enumerate(instructions):
        name = argument.name if kind == "variable" else argument if kind == "attribute" else None
        is_function = kind == "variable" and name in _REFLECTIVE_FUNCTIONS
        if not (is_function or name in _REFLECTIVE_ATTRIBUTES or kind == "MATCH_CLASS"):
            continue
        call = _find_call(instructions, index)
        if name in ("getattr", "hasattr") and instructions[index + 1].kind == "variable":
            _, end = _parse_path(instructions, index + 1, set())
            if end <= call and _is_constant_name(instructions[end - 1 : call + 1]):
                line_number = positions.lineno or 0
                if _parse_path(instructions, index + 1, assigned[line_number])[1] != end:
                    # The object is unknown, as in a comprehension. Recording the name as a store
                    # also guards the objects that lack the attribute.
                    attribute = instructions[end - 1].argument
                    lines[line_number].unresolved_attributes |= {
                        (attribute, False),
                        (attribute, True),
                    }
                continue  # the name is the last step of a path
        # Those of a `match` include the lines of its subject.
        first = 0 if kind == "MATCH_CLASS" else index
        for instruction in instructions[first : call + 1]:
            lines[instruction.positions.lineno or 0].is_reflective = True


def _mark_structural_lines(instructions: list[Instruction], lines: dict[int, Line]) -> None:
    for index, (kind, argument, _, _, positions) in enumerate(instructions):
        name = argument.name if kind == "variable" else argument if kind == "attribute" else None
        if name in _STRUCTURAL_NAMES:
            positions = instructions[_find_call(instructions, index)].positions
        elif kind not in _STRUCTURAL_OPCODES:
            continue
        for line_number in range(positions.lineno or 0, (positions.end_lineno or 0) + 1):
            lines[line_number].is_structural = True


@functools.lru_cache(maxsize=1024)
def analyze_code(code: CodeType) -> dict[int, Line]:
    """Returns the accesses of each line of `code`, by line number."""
    instructions = _decode(code)
    lines: dict[int, Line] = defaultdict(Line)
    assigned: dict[int, set[str]] = defaultdict(set)
    index = 0
    while index < len(instructions):
        kind, argument, is_store, _, positions = instructions[index]
        line_number = positions.lineno or 0
        line, end = lines[line_number], index + 1
        if kind == "variable":
            if not is_store or argument.scope != "local":
                path, end = _parse_path(instructions, index, assigned[line_number])
                line.paths.append(path)
            if is_store:
                assigned[line_number].add(argument.name)
        elif kind in ("attribute", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            # The store of an augmented assignment follows a load of the same attribute.
            if not is_store or instructions[index - 1].kind != "SWAP":
                line.unresolved_attributes.add((argument, is_store))
        elif kind == "IMPORT_NAME":
            line.imports.append((argument, instructions[index - 2].argument))
        index = end
    _mark_reflective_lines(instructions, lines, assigned)
    _mark_structural_lines(instructions, lines)
    return dict(lines)
