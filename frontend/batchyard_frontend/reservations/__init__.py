"""The calendar, and the pages of reservations and maintenance."""
