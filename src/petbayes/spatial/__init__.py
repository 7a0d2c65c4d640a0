"""Resampling, rigid motion, tissue fractions and regional means."""
