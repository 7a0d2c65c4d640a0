"""Regional estimates of many people under one condition."""

from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class Measured:
    """Positive estimates and their standard deviations, both (people, regions), NaN if absent."""

    value: Floats
    sd: Floats

    def __getitem__(self, index: object) -> "Measured":
        return Measured(self.value[index], self.sd[index])  # type: ignore[call-overload]

    def log(self) -> tuple[Floats, Floats]:
        """The logarithms and their variances."""
        return np.log(self.value), (self.sd / self.value) ** 2
