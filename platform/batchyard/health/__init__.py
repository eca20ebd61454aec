"""What `/healthz` and `/readyz` answer. A check gives its complaint, or else no text."""
