"""Prints docs/reference.md from the Python package's own signatures and docstrings."""

import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import treadle as tr

INTRODUCTION = """# Reference

Array functions take the names, arguments and results of the Python array API standard (2024.12),
and network functions those of PyTorch. [Differences](differences.md) lists the exceptions. Every
floating-point operation has a gradient.

C++ has the same names in `treadle::`, `treadle::nn::`, `treadle::nn::fann::`, `treadle::optim::`
and `treadle::random::`, with a struct for the keywords: `tr::sum(x, {.axis = 1})`. Its declarations
are in [include/treadle](../include/treadle).

`tools/write_reference.py` writes this page from the docstrings."""

MODULES = [tr, tr.random, tr.nn.functional, tr.nn.fann, tr.nn, tr.optim]


def strip_annotations(signature: str) -> str:
    """The arguments of `(a: T, b: U = 1) -> V`, as `a, b=1`."""
    arguments = signature[signature.index("(") + 1 : signature.rindex(")")]
    while (stripped := re.sub(r"\[[^][]*\]", "", arguments)) != arguments:
        arguments = stripped
    arguments = re.sub(r": [^,=]+", "", arguments).replace("= ", "=")
    return re.sub(r"^self(, |$)", "", arguments)


def describe(value: Any) -> tuple[str, str]:
    """Its arguments, and the first paragraph of its docstring."""
    function = value.__init__ if isinstance(value, type) else value  # type: ignore[misc]
    if overloads := getattr(function, "__nb_signature__", None):
        signature, doc = overloads[0][:2]
        defaults = overloads[0][2] or ()
        signature = re.sub(r"\\=?(\d+)", lambda found: repr(defaults[int(found[1])]), signature)
    else:
        signature = str(inspect.signature(function)) if inspect.isfunction(function) else "()"
        doc = function.__doc__
    doc = value.__doc__ if isinstance(value, type) else doc
    return strip_annotations(signature), " ".join((doc or "").split("\n\n")[0].split())


def format_rows(owner: ModuleType | type) -> Iterator[str]:
    for name, value in sorted(vars(owner).items(), key=lambda item: item[0].lower()):
        if name.startswith("_") or name not in getattr(owner, "__all__", [name]):
            continue
        if isinstance(value, property):
            yield f"| `{name}` | {value.__doc__} |"
        elif callable(value):
            arguments, doc = describe(value)
            doc = doc.replace("|", "\\|")
            yield f"| `{name}({arguments})` | {doc} |"


def format_page() -> str:
    sections = [INTRODUCTION]
    titles = ["tr", "tr.random", "tr.nn.functional", "tr.nn.fann", "tr.nn", "tr.optim"]
    owners: list[ModuleType | type] = [*MODULES, tr.Array]
    for title, owner in zip([*titles, "tr.Array"], owners, strict=True):
        sections.append(
            "\n".join(
                [f"## `{title}`\n", "| Name | Meaning |", "| --- | --- |", *format_rows(owner)]
            )
        )
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    print(format_page(), end="")
