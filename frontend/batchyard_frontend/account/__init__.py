"""Logging in, the own account, and the pages for admins."""
