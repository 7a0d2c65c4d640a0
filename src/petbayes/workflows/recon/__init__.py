"""Counts to an image or its posterior."""
