"""The checks of `turnwell doctor`. A check yields findings, and changes nothing that lasts.

Start at `examination.py`, which lists the checks. This package may import any app, except that `settings.py` and
`findings.py` are loaded before Django is set up.
"""
