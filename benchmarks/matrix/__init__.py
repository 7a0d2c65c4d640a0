"""Every command and method, timed as users run them. `python -m benchmarks.matrix --help`."""
