"""A simulated vCenter.

Comments name where a behaviour comes from: "the reference" is VMware's vSphere API reference,
"vcsim" is VMware's own simulator, and "a guess" has no source. None of it was compared with a
real vCenter.
"""

from cloudsync.testing.vsphere.simulator import VSphereSimulator

__all__ = ["VSphereSimulator"]
