"""Overview, nodes and usage."""
