"""What admins change: queues, priority classes, roles and groups, and the audit log of it all."""
