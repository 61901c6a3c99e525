"""Signals for the apps above. They are sent inside the transaction that makes the change."""

from django.dispatch import Signal

state_changed = Signal()  # with `experiment` and `previous_state`, which is empty for a new experiment
stopped_by_other = Signal()  # with `experiment`, `message` and `actor`
approval_revoked = Signal()  # with `experiment` and `actor`
