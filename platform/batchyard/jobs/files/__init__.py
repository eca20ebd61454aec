"""The code snapshots that jobs run, and the artifacts that they leave, in the storage of the logs."""
