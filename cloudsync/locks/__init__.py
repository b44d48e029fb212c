"""The lock registry and its stores. Private: import `LockRegistry` from `cloudsync`."""
