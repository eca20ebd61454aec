"""Gives pods their devices by name: shares of a GPU, and what DRA claims ask for."""
