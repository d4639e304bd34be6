"""The activations of the FANN library."""

from treadle._core.fann import *
