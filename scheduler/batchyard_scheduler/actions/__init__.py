"""Actions own the loops; plugins own the policy. An action yields whenever no statement is open."""
