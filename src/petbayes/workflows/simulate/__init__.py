"""A scan whose truth is known, as files that the other commands read."""
