"""Outside services that filter and score nodes, in kube-scheduler's wire format."""
