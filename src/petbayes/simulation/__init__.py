"""Phantoms, curves and counts whose truth is known."""
