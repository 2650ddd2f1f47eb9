"""The wire formats that agents, judges and the simulated user share."""
