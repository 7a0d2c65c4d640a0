"""A BIDS study: every scan fitted, and then the cohort compared."""
