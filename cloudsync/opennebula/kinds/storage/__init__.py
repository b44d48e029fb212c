"""What datastores hold."""
