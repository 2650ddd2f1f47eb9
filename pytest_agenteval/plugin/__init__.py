"""Everything that talks to pytest."""
