"""CronJobs: jobs and flows that start by the clock."""
