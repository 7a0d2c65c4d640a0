"""Peng et al. (2008), reproduced: `python -m benchmarks.kinetics_paper`."""
