"""A simulated Azure Resource Manager."""

from cloudsync.testing.azure.simulator import AzureSimulator

__all__ = ["AzureSimulator"]
