"""Reusable jobs, and how values are put into them."""
