"""Actions own the loops; plugins own the policy."""
