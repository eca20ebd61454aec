"""From Prometheus to the `metrics.*` annotations of nodes. See docs/operators/utilisation.md."""
