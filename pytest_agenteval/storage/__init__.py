"""What outlives a session: cached replies, runs and baselines."""
