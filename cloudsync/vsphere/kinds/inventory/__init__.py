"""Folders, resource pools and port groups."""
