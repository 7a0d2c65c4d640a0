import pytest

from tests.workflows.loopback import loopback_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A Dask scheduler with two workers, on loopback."""
    with loopback_cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running
