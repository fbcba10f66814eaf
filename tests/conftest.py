import os
from pathlib import Path

import pytest
from hypothesis import settings

from thc_nb.data.phantoms import write_phantoms

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    if "THC_NB_DATA" not in os.environ:
        pytest.skip("THC_NB_DATA does not name the folder of the public cohorts")
    return Path(os.environ["THC_NB_DATA"]).resolve()


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A folder of 40 phantoms, which no test may change."""
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), patients=40).parent
