"""The checks of `batchyard doctor`."""
