"""Job templates, flows of jobs, and schedules."""
