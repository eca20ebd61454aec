"""A cluster on this machine: each container's command runs as a process, with no image and no isolation."""
