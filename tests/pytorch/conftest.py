import gc

import pytest
from support import need_module


@pytest.fixture(scope="module", autouse=True)
def few_objects():
    """Hides the imported libraries from the garbage collector, which a report may ask for every object."""
    need_module("nanpass.torch")
    gc.freeze()
    yield
    gc.unfreeze()
