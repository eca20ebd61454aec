"""Serves Volcano's own objects in place of its controller, and takes over the work that it had begun."""
