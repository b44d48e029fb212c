"""oned's XML-RPC API: its calls, documents and templates, and reading at a fleet's scale."""
