"""The projector and the 3D reconstructions, beside STIR and against simulated truth."""
