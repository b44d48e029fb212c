"""Talking to Resource Manager: logins, limits, requests, and following a write to its end."""
