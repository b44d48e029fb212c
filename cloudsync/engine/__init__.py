"""The plan of one resource, the write and read paths, batching and watching."""
