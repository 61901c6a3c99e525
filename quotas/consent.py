"""A change of quota that bears on running work is saved only by somebody who has read how."""

from dataclasses import dataclass

from django.utils.crypto import salted_hmac

from turnwell.errors import Conflict


@dataclass(frozen=True)
class Effects:
    sentences: list[str]
    stops: frozenset[int]  # workloads
    needs_consent: bool

    def token(self, change: object) -> str:
        """For a form that shows them to send back."""
        return " ".join([_digest(change), *map(_digest, sorted(self.stops))] if self.needs_consent else [])

    def require_consent(self, change: object, token: str) -> None:
        """The numbers may have moved since they were shown. Only work that was not named then needs a new consent."""
        if not set(self.token(change).split()) <= set(token.split()):
            raise Conflict(f"Nothing is saved yet, because it bears on running work. {' '.join(self.sentences)}")


def _digest(value: object) -> str:
    return salted_hmac("quota consent", repr(value), algorithm="sha256").hexdigest()[:12]
