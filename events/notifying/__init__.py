"""Who is told of an event, and by which channels."""
