"""Dynamic counts to kinetic maps."""
