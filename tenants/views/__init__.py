"""The HTML pages for signing in, people, roles, tokens and the audit log, and the base of every app's forms.

Start at `forms.py`: a form gathers a document, and the same service as in the API checks and saves it. This package
may import everything else in the app.
"""
