"""The jobs that wait, in equivalence classes."""
