"""Arrays and neural networks on any GPU.

Array functions follow the Python array API standard, and `treadle.nn` follows PyTorch.
"""

import math
from typing import TYPE_CHECKING

from treadle import _core, _hints
from treadle import nn as nn
from treadle import optim as optim
from treadle import random as random
from treadle._core.arrays import *
from treadle._core.dtypes import *
from treadle._core.transforms import estimate as estimate
from treadle._core.transforms import explain as explain
from treadle._core.transforms import stop_gradient as stop_gradient
from treadle._core.transforms import warmup as warmup
from treadle._exchange import share as share
from treadle._export import export as export
from treadle._info import Info
from treadle._transforms import compile as compile
from treadle._transforms import grad as grad
from treadle._transforms import value_and_grad as value_and_grad
from treadle._transforms import vjp as vjp

__version__ = _core.version
__array_api_version__ = "2024.12"
__array_namespace_info__ = Info

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _hints.raise_module_attribute_error
