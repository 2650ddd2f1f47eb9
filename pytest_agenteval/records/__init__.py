"""Plain data and protocols that every other layer shares."""
