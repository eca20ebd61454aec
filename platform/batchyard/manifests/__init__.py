"""Reading and checking what users write. All but `apply` works offline, without Django."""
