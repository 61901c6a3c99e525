"""The Django project: settings, routes, server commands, and what spans the apps."""
