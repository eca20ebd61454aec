"""Which scheduler leads, and how other processes wake it. The app's label is `control`."""
