"""Dynamic counts to frames and kinetic maps, with draws that carry their uncertainty."""
