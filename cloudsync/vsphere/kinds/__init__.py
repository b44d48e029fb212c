"""The kinds of vSphere resource, by family. Each declares itself in its own file."""
