"""A department's monthly statement, derived from attempts as a usage report is.

Start with `statement.build_statement`. `access` decides who may read one, and `lines` rounds its amounts so that they
add up. This package may import `reports`, and whatever that may.
"""
