"""The log of changes to jobs and flows, and the streams that users read it through."""
