"""Pure arithmetic: metrics, intervals, comparison and the gate."""
