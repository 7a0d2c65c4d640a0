"""BIDS datasets: the scans to fit, the people, and the derivatives that we write."""
