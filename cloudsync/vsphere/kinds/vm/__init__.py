"""Virtual machines and their snapshots."""
