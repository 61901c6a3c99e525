from django.dispatch import Signal

# Sent with `account_ids`, `kind`, `detail` and `page`, inside the transaction of the change.
notice_sent = Signal()
