"""The pages of a project's bound namespace: its claims, its unmanaged pods and its policies."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from quotas.selectors.unmanaged_pods import visible_unmanaged_pods
from tenants.auth.callers import principal_of
from tenants.views.refusals import collecting_refusals
from workloads.api.adoption import fetch_project
from workloads.lifecycle.dispatch import NETWORK_POLICY, POD_SECURITY_POLICY
from workloads.services import adoption

# Each policy's title and description.
_POLICIES = {
    NETWORK_POLICY: ("Network", "Other pods cannot reach the workloads that Turnwell starts here."),
    POD_SECURITY_POLICY: ("Pod Security", "Every new pod here must meet the level of the project's pools."),
}


def namespace_page(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    project = fetch_project(request, name)
    context = {
        "project": project,
        "claims": adoption.list_claims(principal, project),
        "unmanaged": [pod for pod in visible_unmanaged_pods(principal) if pod.project == project],
        "policies": [(key, *texts, key in project.namespace_policies) for key, texts in _POLICIES.items()],
    }
    return render(request, "workloads/namespace.html", context)


def policy_page(request: HttpRequest, name: str, policy: str) -> HttpResponse:
    principal = principal_of(request)
    project = fetch_project(request, name)
    principal.require_administrator("change a bound namespace")
    status = 200
    if request.method == "POST":
        with collecting_refusals(request) as refusals:
            if "remove" in request.POST:
                adoption.remove_policy(principal, project, policy)
                messages.success(request, "The policy is taken off.")
            else:
                adoption.add_policy(principal, project, policy, request.POST.get("consent", ""))
                messages.success(request, "The policy is added.")
            return redirect("project-namespace", project.name)
        status = refusals[0].status
    context = {
        "project": project,
        "title": _POLICIES[policy][0],
        "preview": adoption.preview_policy(principal, project, policy),
    }
    return render(request, "workloads/namespace_policy.html", context, status=status)
