"""HTTP extenders, in kube-scheduler's wire format. See docs/extenders.md."""
