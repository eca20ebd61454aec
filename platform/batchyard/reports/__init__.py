"""What the nodes hold, what waits, and who has used how much."""
