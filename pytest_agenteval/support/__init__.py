"""Small tools that know nothing of suites or runs."""
