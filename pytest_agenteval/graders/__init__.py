"""The built-in grader types, a file for each."""
