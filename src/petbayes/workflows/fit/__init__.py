"""`petbayes fit`: regional curves or a 4D image to kinetic parameters."""
