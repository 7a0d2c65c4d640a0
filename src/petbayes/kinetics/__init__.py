"""Kinetic models: an input and curves to parameters."""
