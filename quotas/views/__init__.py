"""The app's pages and forms. Start with `branches.py`, the page of a department or a project.

A form builds the same spec as the API, and calls the same service. These modules may import all the rest of the app.
"""
