"""The client that the portal hands out."""
