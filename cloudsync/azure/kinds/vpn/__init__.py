"""VPN gateways, and the connections between them."""
