"""What lives in a cluster: DRS groups, rules and modules."""
