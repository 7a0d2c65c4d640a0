"""Samplers and summaries that know nothing of PET."""
