"""The ways to submit: a form, YAML, and a template."""
