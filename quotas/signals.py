"""What the apps above are told, inside the transaction that changes it."""

from django.dispatch import Signal

quota_changed = Signal()  # with `quota` and `is_removed`
request_moved = Signal()  # with `request` and `actor`
loan_moved = Signal()  # with `loan` and the `state` that it has reached
