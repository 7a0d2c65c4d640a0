"""Counts to an image or its posterior: likelihood, priors and algorithms."""
