"""Usage and cost over a period, derived from attempts.

Start with `report.build_report`. `periods` parses the query, `readers` decides whose usage may be read, and `figures`
defines the sums. This package may import the rest of `accounting`, and whatever that may.
"""
