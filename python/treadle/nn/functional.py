"""Network functions, with PyTorch's names, layouts and defaults."""

from treadle._core.functional import *
