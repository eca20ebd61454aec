"""The commands that need only the REST API."""
