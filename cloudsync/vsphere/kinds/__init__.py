"""One file for each kind of vSphere resource."""
