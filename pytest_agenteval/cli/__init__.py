"""The agent-eval command."""
