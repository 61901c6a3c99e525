"""Keeps a workload's calls to the portal, which carry its token, away from any proxy that the workload names."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from workloads.backends.plans import AttemptPlan

_PROXY_VARIABLE = re.compile(r"\b(https?|all)_proxy\b", re.IGNORECASE)
_EXEMPTIONS = ("no_proxy", "NO_PROXY")  # clients differ in which they read


def with_direct_calls(plan: AttemptPlan, portal_url: str) -> AttemptPlan:
    """Adds the portal's host to `no_proxy`. Work that names no proxy is left alone, and keeps its image's list."""
    host = urlsplit(portal_url).hostname
    if not host or not _names_a_proxy(plan):
        return plan
    secret_env = plan.supplies.secret_env
    secret_lists = _exemptions(secret_env, host)
    pool_env = plan.fabric.env if plan.workers > 1 else {}
    usual_lists = _exemptions(pool_env, host) or dict.fromkeys(_EXEMPTIONS, host)

    def extended(env: Mapping[str, str]) -> dict[str, str]:
        own_lists = _exemptions(env, host)
        return {**env, **(own_lists or ({} if secret_lists else usual_lists))}

    return replace(
        plan,
        env=extended(plan.env),
        launcher=plan.launcher and replace(plan.launcher, env=extended(plan.launcher.env)),
        supplies=replace(plan.supplies, secret_env={**secret_env, **secret_lists}),
    )


def _names_a_proxy(plan: AttemptPlan) -> bool:
    """In a variable, or in a command or script that sets one."""
    texts = [*plan.supplies.secret_env, *plan.fabric.env]
    for program in plan.program_of(0), plan.program_of(len(plan.nodes) - 1):
        texts += [*program.env, *program.command, *program.args, program.script]
    return any(_PROXY_VARIABLE.search(text) for text in texts)


def _exemptions(env: Mapping[str, str], host: str) -> dict[str, str]:
    """Both spellings of the list that `env` has, each with the host. Empty if it has none."""
    given = [env[name] for name in _EXEMPTIONS if name in env]
    if not given:
        return {}
    return {name: _with_host(env.get(name, given[0]), host) for name in _EXEMPTIONS}


def _with_host(hosts: str, host: str) -> str:
    if hosts.strip() == "*":  # which means every host only while it stands alone
        return hosts
    return f"{hosts},{host}" if hosts.strip() else host
