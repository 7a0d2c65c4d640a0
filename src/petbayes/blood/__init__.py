"""Blood samples to an input function."""
