"""HTTP extenders, in kube-scheduler's wire format. See docs/operators/extenders.md."""
