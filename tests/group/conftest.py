import pytest

from petbayes.core.threads import using_threads


@pytest.fixture(autouse=True)
def one_thread():
    """As in a job, where BLAS never spreads small matrices over the cores."""
    with using_threads(1):
        yield
