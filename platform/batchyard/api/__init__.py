"""What the REST routes of every app share, and the routes that belong to none."""
