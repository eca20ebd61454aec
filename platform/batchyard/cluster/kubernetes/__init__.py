"""A real cluster. The official client gives the credentials; its model classes stay off the hot paths."""
