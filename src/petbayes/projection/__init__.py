"""Linear operators between images and sinograms."""
