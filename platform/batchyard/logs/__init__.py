"""Containers' output: read from the pod while there is one, and from Django's storage after that."""
