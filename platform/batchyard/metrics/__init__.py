"""Prometheus metrics. The leader keeps the totals in the database, so any web process can give them."""
