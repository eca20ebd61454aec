"""The scheduling framework: the plugin interface, and the session and statements that actions use."""
