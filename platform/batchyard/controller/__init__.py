"""The scheduler process: it holds the lease, keeps the cache, runs the cycle and acts on the cluster."""
