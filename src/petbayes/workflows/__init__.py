"""Whole jobs: read, compute, write and report."""
