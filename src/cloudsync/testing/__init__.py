"""Simulated clouds, faults and virtual time, for your tests as well as ours."""

from cloudsync.testing.faults import Fault
from cloudsync.testing.server import LoggedRequest
from cloudsync.testing.virtual_time import run_in_virtual_time

__all__ = ["Fault", "LoggedRequest", "run_in_virtual_time"]
