"""The machinery that actions and plugins share."""
