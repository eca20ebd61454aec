"""The arithmetic of sharing: what each queue is due, and what it may take back."""
