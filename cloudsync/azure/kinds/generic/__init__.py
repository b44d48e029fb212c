"""Any resource for which cloudsync has no kind, given as its provider's JSON."""
