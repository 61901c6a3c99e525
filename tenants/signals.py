from django.dispatch import Signal

# Sent with `account_ids`, `kind`, `detail` and `page`, inside the transaction of the change.
notice_sent = Signal()

# Sent with `account` and `tokens`, inside the transaction in which somebody revokes those.
tokens_revoked = Signal()
