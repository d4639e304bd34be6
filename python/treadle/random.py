"""Random arrays. A seed gives the same stream on every device, compiled or not."""

from treadle._core.random import *
