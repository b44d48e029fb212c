"""Virtual networks, and what is in them or attached to them."""
