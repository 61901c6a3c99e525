"""The OpenAPI document of the API, the page that shows it, and the JSON Schemas of the files that people write.

Start at `document.py`. `operations.py` describes one operation, and `shapes.py` one spec.
This package may import any app.
"""
