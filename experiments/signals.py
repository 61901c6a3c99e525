"""What the apps above are told, inside the transaction that changes it."""

from django.dispatch import Signal

moved = Signal()  # with `experiment` and the state that it had `before`, which is empty for a new one
revoked = Signal()  # with `experiment` and `actor`
