"""Serves custom resources: admits each object, and keeps its status in step with what it has made."""
