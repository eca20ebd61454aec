"""Jobs and their pods: admission, storage, the lifecycle and the API."""
