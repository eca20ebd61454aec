"""Telling other systems that a job or a flow has ended. See docs/operators/webhooks.md."""
