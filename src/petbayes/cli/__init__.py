"""The command line: arguments in, one workflow called, a summary out."""
