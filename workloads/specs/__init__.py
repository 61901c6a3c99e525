"""What a request means: what it takes from its environment, and how it is asked for again."""
