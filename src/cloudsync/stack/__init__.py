"""Stacks: many specs, on several clouds, planned, applied and destroyed as one."""
