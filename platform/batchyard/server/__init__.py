"""The web, scheduler and worker processes, Celery's tasks, and the commands of `batchyard manage`."""
