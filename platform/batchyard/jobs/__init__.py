"""Jobs and their pods: admission, storage and the lifecycle."""
