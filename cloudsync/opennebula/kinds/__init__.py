"""One file for each kind of OpenNebula resource."""
