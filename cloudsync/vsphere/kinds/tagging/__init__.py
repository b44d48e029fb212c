"""Tags and their categories."""
