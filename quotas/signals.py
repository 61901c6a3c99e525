"""What the apps above are told, inside the transaction that changes it."""

from django.dispatch import Signal

quota_changed = Signal()  # with `quota` and `is_removed`
quota_request_changed = Signal()  # with `request` and `actor`
loan_changed = Signal()  # with `loan` and the `state` that it has reached
renamed = Signal()  # with the `row`, a Scope or a Pool, and its `old_name`
# With the `row` that is to be deleted. A receiver removes what should go with it, and leaves what is history.
deleting = Signal()

request_moved = quota_request_changed  # MOVED

loan_moved = loan_changed  # MOVED
