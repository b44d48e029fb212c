"""Fixtures for users' tests."""
