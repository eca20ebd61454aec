"""The `batchyard` command. Client commands load neither Django nor Celery, so that they start fast."""
