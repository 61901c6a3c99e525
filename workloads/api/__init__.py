"""The JSON API for workloads, the catalog, data sources and maintenance, and the routes that a workload's agent calls.

Start with `workloads.py`. A view parses a spec, calls one service or selector, and serializes the result. The package
may import every other in `workloads` except `views`.
"""
