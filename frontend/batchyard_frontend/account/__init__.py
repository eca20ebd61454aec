"""Login, a user's own account, and the pages for admins."""
