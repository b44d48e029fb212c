"""Errors, text, time and events: what every other package may use."""
