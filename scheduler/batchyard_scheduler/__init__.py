"""Decides which pod goes on which node. It does no I/O and reads no clock: the caller passes the time in.

Start at `scheduler.Scheduler.cycle`. A cycle opens a `framework.session.Session` on a snapshot of the
`cache`, and runs the `actions` over the waiting jobs in `queueing`. Actions ask the `plugins` for policy, and
yield `model.decisions` for the caller to store. To add a filter, subclass `framework.plugin.BuiltIn` and list
it in `plugins.BUILT_IN`.
"""
