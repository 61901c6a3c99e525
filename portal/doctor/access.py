"""Stored secrets, and the ways to sign in."""

import base64
import ipaddress
import socket
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from cryptography import x509
from django.conf import settings
from django.utils import timezone

from core.crypto import Undecryptable, decrypt
from portal.doctor.findings import Finding, failure, ok, warning
from portal.server.proxies import Proxies, addresses_of
from tenants.auth.sso import discovery
from tenants.models import Installation, Provider
from tenants.services.access import TRUSTED_PROXY_ADVICE, has_unnamed_proxy
from tenants.services.secrets import sealed_columns
from turnwell.errors import Refusal
from turnwell.quantities import format_count
from workloads.backends.kubernetes.api import IN_CLUSTER

NOTICE = timedelta(days=30)  # before a provider's certificate ends


def check_secrets() -> Iterator[Finding]:
    count, shut = 0, Counter[str]()
    for model, field in sealed_columns():
        for sealed in model._default_manager.exclude(**{field: ""}).values_list(field, flat=True).iterator():
            count += 1
            try:
                decrypt(sealed)
            except Undecryptable:
                shut[str(model._meta.verbose_name)] += 1
    if shut:
        yield failure(
            f"No key decrypts {', '.join(format_count(number, kind) for kind, number in shut.items())}.",
            "Add the key that they were saved under to the end of TURNWELL_ENCRYPTION_KEYS, or set them again.",
        )
    else:
        yield ok(f"The keys decrypt all that is stored: {format_count(count, 'secret')}.")


def check_proxies() -> Iterator[Finding]:
    has_list = bool(Installation.objects.get().allow)
    if has_unnamed_proxy():
        detail = "No proxy is trusted, so the audit log and the limits on sign-ins take every caller for the ingress."
        if has_list:
            yield failure(f"{detail} The allow-list cannot be enforced.", TRUSTED_PROXY_ADVICE)
        else:
            yield warning(detail, TRUSTED_PROXY_ADVICE)
        return
    try:
        proxies = Proxies.parse(settings.TRUSTED_PROXIES)
    except Refusal as refusal:
        yield failure(refusal.detail, "Mend TURNWELL_TRUSTED_PROXIES.")
        return
    for name in proxies.names:
        if addresses := _addresses_or_none(name):
            yield ok(f"Trusted proxy {name} is at {', '.join(addresses)}.")
        else:
            fix = "Check the name or, in the Helm chart, ingress.controllerNamespace and ingress.controllerLabels."
            yield failure(f"Trusted proxy {name} has no address, so nobody is believed.", fix)
    if proxies.ranges and settings.KUBECONFIG == IN_CLUSTER:
        own = [ipaddress.ip_address(address) for address in _addresses_or_none(socket.gethostname())]
        for network in proxies.ranges:
            if any(address in network for address in own):
                detail = f"The trusted range {network} holds pods, so a workload could claim any address."
                yield warning(detail, "Use the chart's ingress.controllerNamespace in place of that range.")


def _addresses_or_none(name: str) -> list[str]:
    try:
        return addresses_of(name)
    except OSError:
        return []


def check_sign_in() -> Iterator[Finding]:
    if Provider.objects.exists():
        return
    if Installation.objects.get().passwords:
        yield ok("People sign in with passwords. No provider is connected.")
    else:
        detail = "No provider is connected and passwords are off, so only `turnwell sign-in-link` lets people in."
        yield warning(detail, f"Connect your provider, at {settings.PUBLIC_URL}/security/")


def check_provider(provider: Provider) -> Iterator[Finding]:
    fix = f"Mend provider {provider.name} at {settings.PUBLIC_URL}/security/"
    try:
        yield ok(discovery.check(provider))
    except Refusal as refusal:
        yield failure(refusal.detail, f"{fix} or the way to it, which HTTPS_PROXY and REQUESTS_CA_BUNDLE are part of.")
    if not provider.is_oidc:
        ends = x509.load_der_x509_certificate(base64.b64decode(provider.certificate)).not_valid_after_utc
        if ends < timezone.now() + NOTICE:
            detail = f"Its signing certificate is valid until {ends:%Y-%m-%d}."
            yield warning(detail, f"{fix} with the new one, as soon as the provider signs with that.")
