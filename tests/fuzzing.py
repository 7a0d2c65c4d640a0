"""Fuzzing is seeded and quick, unless PETBAYES_FUZZ asks for more examples."""

import os

from hypothesis import HealthCheck, settings


def fuzzed(examples):
    return settings(
        max_examples=int(os.environ.get("PETBAYES_FUZZ", examples)),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture],
    )
