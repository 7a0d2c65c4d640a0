"""The priors and samplers on a simulated slice: accuracy, calibration, speed and the paper."""
