import pytest

import treadle as tr


@pytest.fixture(autouse=True)
def seed_generator():
    """An unseeded process takes its seed from the system, which would make failures vary."""
    tr.random.seed(0)
