"""What a window of a real time series is worth as a context."""
