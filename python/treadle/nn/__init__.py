"""Modules and layers, with PyTorch's names, defaults and state."""

from treadle._core.arrays import Parameter as Parameter
from treadle.nn import fann as fann
from treadle.nn import functional as functional
from treadle.nn._containers import *
from treadle.nn._layers import *
from treadle.nn._module import Module as Module
from treadle.nn._stateless import *
