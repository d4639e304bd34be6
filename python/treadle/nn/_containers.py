"""Container modules."""

from collections.abc import Iterable, Iterator
from typing import Any, Self, overload

from treadle.nn._module import Module

__all__ = ["ModuleList", "Sequential"]


class ModuleList(Module):
    """A list of submodules, each registered under its index."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def append(self, module: Module) -> Self:
        """Adds a module at the end."""
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Adds modules at the end."""
        for module in modules:
            self.append(module)
        return self

    def __len__(self) -> int:
        return len(self.named_children())

    def __iter__(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return self.__new__(type(self)).extend(list(self)[index])
        return list(self)[index]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self.named_children()[index][0], module)


class Sequential(ModuleList):
    """Calls its modules in sequence. A dict argument registers its modules under its keys."""

    def __init__(self, *modules: Module | dict[str, Module]) -> None:
        for module in modules:
            if isinstance(module, dict):
                for name, child in module.items():
                    self.add_module(name, child)
            else:
                self.append(module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
