"""Delivers code to pods and collects their artifacts, on the I/O thread."""
