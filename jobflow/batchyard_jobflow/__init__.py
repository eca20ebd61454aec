"""The layer between the pages and the platform, reserved for workflows."""
