"""Sets of the cast, for the tables of who may do what."""

ADMIN = {"admin"}
HEAD = ADMIN | {"head"}
LEAD = HEAD | {"lead"}
OWNER = LEAD | {"owner"}
SUBMITTERS = OWNER | {"teammate"}
MEMBERS = SUBMITTERS | {"viewer"}
SIGNED_IN = MEMBERS | {"outsider"}
ANYONE = SIGNED_IN | {"nobody"}
ANY_LEAD = LEAD | {"outsider"}
ANY_SUBMITTER = SUBMITTERS | {"outsider"}
NO_ONE = set()
