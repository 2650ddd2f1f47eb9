"""`agent-eval view`: the run store, in a browser."""
