"""The suites and the peers, by the names that the command line takes."""

from collections.abc import Callable
from dataclasses import dataclass

import fixed_suite
import models
import random_suite
from case import Case, Kind, Selection


@dataclass(frozen=True)
class Peer:
    title: str
    library: str  # implemented in library_NAME.py
    mode: str
    kinds: set[Kind]


_CALLS = {Kind.FORWARD, Kind.BACKWARD, Kind.STEP}
_EAGER = _CALLS | {Kind.READ_BACK, Kind.UPLOAD, Kind.START}
_COMPILED = _CALLS | {Kind.FIRST_STEP}

# In the order of timing: Treadle's eager calls find the configurations that compiling tuned.
PEERS = {
    "treadle-compiled": Peer("Treadle compiled", "treadle", "compiled", _COMPILED | {Kind.MODEL}),
    "treadle": Peer("Treadle eager", "treadle", "eager", _EAGER),
    "torch": Peer("PyTorch eager", "torch", "eager", _EAGER | {Kind.MODEL}),
    "torch-compiled": Peer("torch.compile", "torch", "compiled", _COMPILED),
    "torch-graphs": Peer("CUDA graphs", "torch", "graphs", {Kind.STEP}),
    "jax": Peer("JAX", "jax", "compiled", _EAGER | _COMPILED),
    "onnx": Peer("ONNX Runtime WebGPU", "onnx", "graphs", {Kind.FORWARD}),
}
TREADLE_PEERS = ["treadle", "treadle-compiled"]


@dataclass(frozen=True)
class Suite:
    list_cases: Callable[[Selection], list[Case]]
    peers: list[str]  # unless others are asked for
    is_against_eager: bool = False  # ranked against PyTorch eager, not the target or the best peer


SUITES = {
    "fixed": Suite(fixed_suite.list_cases, list(PEERS)),
    "random": Suite(random_suite.list_cases, [*TREADLE_PEERS, "torch"], is_against_eager=True),
    "models": Suite(models.list_cases, ["treadle-compiled", "torch"]),
}
