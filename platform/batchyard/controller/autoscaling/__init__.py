"""Shows waiting jobs to a cluster autoscaler, as placeholder pods that never run."""
