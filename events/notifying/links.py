"""Keeps a notification from leading to an error after its subject has been deleted, renamed or put out of reach."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from django.dispatch import receiver
from django.urls import Resolver404, resolve, reverse

from events.models import Notification, PendingMessage, Webhook
from experiments.models import Experiment
from quotas import signals
from quotas.models import Pool, QuotaRequest
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from turnwell.references import Reference
from workloads.models import Workload

# It is given the last parts of the paths of one route, and returns the pages that open for the principal.
PageFinder = Callable[[Principal, Collection[str]], list[str]]


def register_page_finder(route: str, finder: PageFinder) -> None:
    """For a page of a package above this app, to which a notice links."""
    _PAGE_FINDERS[route] = finder


def dead_pages(principal: Principal, pages: Iterable[str]) -> set[str]:
    """Those of the pages whose subject is gone, or hidden from the principal. It takes a query for each route."""
    dead = set()
    subjects_by_route = defaultdict[str, dict[str, str]](dict)
    for page in set(pages):
        try:
            match = resolve(page.partition("?")[0])
        except Resolver404:
            dead.add(page)
            continue
        if match.url_name in _PAGE_FINDERS:
            *_, subject = match.kwargs.values()
            subjects_by_route[match.url_name][page] = subject
    for route, subjects in subjects_by_route.items():
        dead |= subjects.keys() - set(_PAGE_FINDERS[route](principal, list(subjects.values())))
    return dead


@receiver(signals.renamed)
def on_renamed(row: Scope | Pool, old_name: str, **_: object) -> None:
    """The name can be in a path, in a list's filter, or in a webhook's KIND.OWNER.NAME."""
    noun = row.noun
    old = re.escape(old_name)
    pattern = re.compile(rf"(?<=/{noun}s/){old}(?=/)|(?<=[?&]{noun}=){old}(?=&|$)|(?<=/{noun}\.){old}(?=\.)")
    for messages in Notification.objects, PendingMessage.objects:
        for page in set(messages.filter(page__contains=old_name).values_list("page", flat=True).distinct()):
            if pattern.search(page):
                messages.filter(page=page).update(page=pattern.sub(row.name, page))


def _workload_pages(principal: Principal, keys: Collection[str]) -> list[str]:
    return [row.url for row in Workload.objects.visible_to(principal).filter(key__in=keys).only("key")]


def _experiment_pages(principal: Principal, keys: Collection[str]) -> list[str]:
    return [row.url for row in Experiment.objects.visible_to(principal).filter(key__in=keys).only("key")]


def _quota_request_pages(principal: Principal, ids: Collection[str]) -> list[str]:
    return [row.url for row in QuotaRequest.objects.visible_to(principal).filter(pk__in=ids)]


def _branch_pages(principal: Principal, names: Collection[str]) -> list[str]:
    return [row.url for row in Scope.objects.visible_to(principal).filter(name__in=names).without_rules()]


def _webhook_pages(principal: Principal, references: Collection[str]) -> list[str]:
    """A link from an earlier release has the bare name."""
    names = {Reference.parse(reference).name for reference in references}
    rows = Webhook.objects.visible_to(principal).filter(name__in=names).select_related("scope")
    return [page for row in rows for page in (row.url, reverse("webhook", args=[row.name]))]


def _person_pages(principal: Principal, ids: Collection[str]) -> list[str]:
    if not principal.is_administrator:
        return []
    return [reverse("person", args=[person.pk]) for person in Account.objects.people().filter(pk__in=ids)]


def _service_account_pages(principal: Principal, names: Collection[str]) -> list[str]:
    managed = Account.objects.services().filter(principal.where(Permission.MANAGE_MEMBERS, "made_in"), is_active=True)
    return [reverse("service-account-tokens", args=[account.name]) for account in managed.filter(name__in=names)]


# By the route's name.
_PAGE_FINDERS: dict[str, PageFinder] = {
    "workload": _workload_pages,
    "experiment": _experiment_pages,
    "quota-request": _quota_request_pages,
    "branch": _branch_pages,
    "webhook": _webhook_pages,
    "person": _person_pages,
    "service-account-tokens": _service_account_pages,
}
