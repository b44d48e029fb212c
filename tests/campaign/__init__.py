"""The fault campaign: see docs/promises.md."""
