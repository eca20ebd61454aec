"""Watches the cluster and caches what it holds. It needs no lease, and never touches the database.

A watch event goes from `informer` (I/O thread) through the queue in `events` to `cache` (control thread),
which hands it to its kind's store. To watch a new kind, add a row to `batchyard.cluster.kinds.KINDS`.
"""
