"""Read-only queries about workloads, shared by the views, the API and the services.

Each module answers one question. Start with `usage` (quota against use) or `reviews` (who can decide a request).
The one write here is `usage.refresh_pool_summaries`, which fills a cache. Selectors may import `scheduling` and the
packages below it, but not `execution`, `services`, `api` or `views`.
"""
