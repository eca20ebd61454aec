"""The list of jobs, and one job's page."""
