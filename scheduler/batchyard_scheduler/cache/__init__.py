"""The cluster as the scheduler knows it, and the snapshot that one cycle works on."""
