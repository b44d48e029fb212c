"""A simulated Azure Resource Manager."""

from cloudsync.testing.azure._simulator import AzureSimulator

__all__ = ["AzureSimulator"]
