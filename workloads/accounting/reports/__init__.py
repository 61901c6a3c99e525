"""Usage and cost over a period, derived from attempts."""
