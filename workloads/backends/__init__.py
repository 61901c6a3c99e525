"""Where attempts run. `protocol` is all that the rest of Turnwell knows of a backend."""
