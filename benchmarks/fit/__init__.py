"""The accuracy and speed of `petbayes fit` by sbl and bma, with its default settings."""
