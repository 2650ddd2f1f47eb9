"""The built-in agent types, a file for each."""
