"""Many scans' parameters to test-retest, occupancy and effects."""
