"""HTTP plumbing that every app shares: parsing, paging, errors, form fields, uploads and streamed responses.

For the API, start at `cursor_pagination` and `problems`; for HTML pages, at `pagination` and `form_fields`. This
package has no models, and may import only the rest of `core` and the client, `turnwell`.
"""
