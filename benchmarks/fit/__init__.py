"""The accuracy of `petbayes fit`, and of its model of the blood."""
