"""What a spec is on any cloud: fields, merging, marks, and the table of kinds."""
