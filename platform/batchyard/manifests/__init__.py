"""Reads and checks what users write. It works offline, without Django."""
