import os
from pathlib import Path

import pytest
from hypothesis import settings

from thc_nb.commands.phantoms import write_phantoms
from thc_nb.reports import contents

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the slow tests too")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left alone with one."""
    items.sort(key=lambda item: item.path.stem not in ("test_interfaces", "test_sweep", "test_wheel"))
    items.sort(key=lambda item: item.path.stem != "test_wheel")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--thorough"):
        pytest.skip("slow: run `make test PYTEST=--thorough`")


@pytest.fixture(scope="session")
def data():
    if "THC_NB_DATA" not in os.environ:
        pytest.skip("THC_NB_DATA does not name the folder of the public cohorts")
    return Path(os.environ["THC_NB_DATA"]).resolve()


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A folder of 40 phantoms, which no test may change."""
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), patients=40).parent


@pytest.fixture(autouse=True)
def reports_only_where_they_are_tested(request, monkeypatch):
    """Drawing a report takes longer than a small sweep."""
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr(contents, "_write_report", lambda *_: None)
