"""Virtual machines and disks."""
