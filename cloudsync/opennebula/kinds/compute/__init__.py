"""VMs, and what they are made from and placed by."""
