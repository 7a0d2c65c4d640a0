import pytest

from petbayes.core.threads import using_threads


@pytest.fixture(autouse=True, scope="module")
def as_within_a_job():
    """BLAS's own threads cost more than they give on small matrices, so jobs turn them off."""
    with using_threads(None):
        yield
