"""Plain values (frames, curves, grids, units) and what every layer needs to compute."""
