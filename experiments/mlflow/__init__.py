"""MLflow's REST API, as far as its client needs it to track, search and register. It has that API's own errors."""
