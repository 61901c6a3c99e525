"""Usage and cost over a period, derived from attempts.

Start with `report.ReportQuery`. `periods` and `dimensions` parse the query, and `readers` decides whose usage may be
read. `figures` defines the sums, `sums` reads them, and `rows` names them.

This package may import the rest of `accounting`, and whatever that may.
"""
