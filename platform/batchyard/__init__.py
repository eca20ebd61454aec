"""The Django project: stores jobs, serves the API and acts on the cluster."""
