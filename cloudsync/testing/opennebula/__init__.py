"""A simulated OpenNebula front end.

"Recorded" in this package means seen on a real oned 7.4.0. File names such as
VirtualMachine.cc refer to OpenNebula's source, https://github.com/OpenNebula/one.
"""

from cloudsync.testing.opennebula.simulator import OpenNebulaSimulator

__all__ = ["OpenNebulaSimulator"]
