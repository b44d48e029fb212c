"""One request and its reply, within a server's limits. Nothing here retries."""
