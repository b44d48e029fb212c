"""Talking to vCenter: its two protocols, reads, lookups and waits. Nothing here knows a kind."""
