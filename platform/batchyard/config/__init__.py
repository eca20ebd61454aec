"""Reads the configuration file and the settings for logging in."""
