"""One file for each kind of Azure resource."""
