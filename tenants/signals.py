"""Signals through which higher apps learn of changes here."""

from django.dispatch import Signal

# Sent with `account_ids`, `kind`, `detail` and `page`, inside the transaction of the change that the notice reports.
notice_sent = Signal()

# Sent with `account` and `tokens`, inside the transaction that revokes those tokens.
tokens_revoked = Signal()

# Sent with `principal`, `people` and `may_hold_link`, inside the transaction that invites those people by email.
people_invited = Signal()
