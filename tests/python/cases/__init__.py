"""The case table: every operation, with its call forms and input specifications."""

from cases import elementwise, networks, reductions, shapes

ELEMENTWISE = elementwise.OPERATIONS
OPERATIONS = ELEMENTWISE + reductions.OPERATIONS + shapes.OPERATIONS + networks.OPERATIONS
