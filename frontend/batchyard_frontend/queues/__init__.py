"""The tree of queues, one queue, and changing them."""
