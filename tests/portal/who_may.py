"""Who may do what: every page and API route. A new route must be added here, or test_who_may.py fails.

Each row is a path and, for each method that it has, who succeeds and with what body. The subject is project llm, in
department research. `head` administers that department and `lead` the project. `owner` made its workloads, and
`teammate` and `viewer` are its other members. `outsider` administers a project elsewhere.
"""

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

WORKLOAD = {"project": "llm", "command": "true"}
TITLE = {"title": "Changed"}
IN_LLM = {"name": "new", "project": "llm"}
VIEWER = {"role": "viewer", "project": "llm"}
MORE = {"project": "llm", "pool": "h100", "more": 1, "justification": "Why not"}
OIDC = {"name": "new", "domains": ["new.example"], "issuer": "https://new.example", "client_id": "x"}

API = {
    "schema/": {"GET": ANYONE},
    "login/": {"POST": ANYONE},
    "login/token/": {"POST": (ANYONE, {"secret": "{login}"})},
    "me/": {"GET": SIGNED_IN},
    "usage/": {"GET": SIGNED_IN},
    "budgets/": {"GET": SIGNED_IN},
    "who-can/?project=llm": {"GET": MEMBERS},
    "site/": {"POST": (HEAD, {"projects": [{"name": "llm", **TITLE}]})},
    "access/": {"GET": ADMIN, "PATCH": (ADMIN, {"passwords": False})},
    "history/site/": {"GET": ADMIN},
    "history/jobs/": {"GET": ADMIN},
    "audit/": {"GET": HEAD},
    "audit/export/": {"GET": HEAD},
    "workloads/": {"GET": SIGNED_IN, "POST": (SUBMITTERS, WORKLOAD)},
    "workloads/bulk/": {"POST": (SUBMITTERS, [WORKLOAD])},
    "workloads/dry-run/": {"POST": (SUBMITTERS, WORKLOAD)},
    "workloads/{ended}/": {"GET": MEMBERS, "DELETE": OWNER, "PATCH": NO_ONE},
    "workloads/{queued}/": {"GET": MEMBERS, "DELETE": NO_ONE, "PATCH": (OWNER, {"priority": "low"})},
    "workloads/{queued}/logs/": {"GET": MEMBERS},
    "workloads/{queued}/events/": {"GET": MEMBERS},
    "workloads/{asking}/effect/": {"GET": MEMBERS},
    "workloads/{asking}/approve/": {"POST": LEAD},
    "workloads/{asking}/reject/": {"POST": LEAD},
    "workloads/{approved}/revoke/": {"POST": LEAD},
    "workloads/{queued}/cancel/": {"POST": OWNER},
    "workloads/{queued}/pause/": {"POST": OWNER},
    "workloads/{paused}/resume/": {"POST": OWNER},
    "workloads/{ended}/retry/": {"POST": SUBMITTERS},
    "environments/": {"GET": SIGNED_IN, "POST": (LEAD, IN_LLM)},
    "environments/own/": {"GET": MEMBERS, "PATCH": (LEAD, TITLE), "DELETE": LEAD},
    "presets/": {"GET": SIGNED_IN, "POST": (LEAD, IN_LLM)},
    "presets/own/": {"GET": MEMBERS, "PATCH": (LEAD, TITLE), "DELETE": LEAD},
    "departments/": {"GET": SIGNED_IN, "POST": (HEAD, {"name": "new", "parent": "research"})},
    "departments/research/": {"GET": MEMBERS, "PATCH": (ADMIN, {"quota": {"h100": {"guaranteed": 14}}})},
    "projects/": {"GET": SIGNED_IN, "POST": (HEAD, {"name": "new", "department": "research"})},
    "projects/llm/": {"GET": MEMBERS, "PATCH": (HEAD, {"approval": None})},
    "pools/": {"GET": SIGNED_IN, "POST": (ADMIN, {"name": "new"})},
    "pools/a40/": {"GET": MEMBERS, "PATCH": (ADMIN, TITLE)},
    "nodes/": {"GET": SIGNED_IN},
    "clusters/": {"GET": SIGNED_IN, "POST": (ADMIN, {"name": "new", "context": "new"})},
    "clusters/default/": {"GET": ADMIN, "PATCH": (ADMIN, TITLE)},
    "quota-requests/": {"GET": SIGNED_IN, "POST": (LEAD, MORE)},
    "quota-requests/{more}/": {"GET": MEMBERS},
    "quota-requests/{more}/approve/": {"POST": HEAD},
    "quota-requests/{more}/reject/": {"POST": HEAD},
    "quota-requests/{more}/cancel/": {"POST": LEAD},
    "people/": {"GET": SIGNED_IN},
    "people/viewer@test.example/": {"GET": MEMBERS, "PATCH": (ADMIN, {"active": False})},
    "people/viewer@test.example/reset-sign-in/": {"POST": ADMIN},
    "people/viewer@test.example/sign-in-link/": {"POST": ADMIN},
    "grants/": {"GET": SIGNED_IN, "POST": (LEAD, {"email": "new@test.example", **VIEWER})},
    "grants/{grant}/": {"DELETE": LEAD},
    "roles/": {"GET": SIGNED_IN, "POST": (ADMIN, {"name": "new"})},
    "roles/custom/": {"GET": SIGNED_IN, "PATCH": (ADMIN, TITLE), "DELETE": ADMIN},
    "service-accounts/": {"GET": SIGNED_IN, "POST": (LEAD, {"name": "new", **VIEWER})},
    "service-accounts/robot/": {"DELETE": LEAD},
    "service-accounts/robot/tokens/": {"GET": LEAD, "POST": ({"admin", "lead"}, {"name": "new"})},
    "service-accounts/robot/tokens/{robot_token}/": {"DELETE": LEAD},
    "tokens/": {"GET": SIGNED_IN, "POST": (SIGNED_IN, {"name": "new"})},
    "tokens/current/": {"DELETE": SIGNED_IN},
    "tokens/{owner_token}/": {"DELETE": {"owner"}},
    "providers/": {"GET": ADMIN, "POST": (ADMIN, OIDC)},
    "providers/partner/": {"GET": ADMIN, "PATCH": (ADMIN, TITLE), "DELETE": ADMIN},
    "providers/partner/check/": {"POST": ADMIN},
    "secrets/": {"GET": ADMIN, "POST": (ADMIN, {"name": "new", "value": "x"})},
    "secrets/kept/": {"GET": ADMIN, "PATCH": (ADMIN, {"value": "x"}), "DELETE": ADMIN},
}

# A page that has only GET answers a POST the same, or with its form's errors.
PAGES = {
    "": {"GET": SIGNED_IN},
    "sign-in/": {"GET": ANYONE, "POST": (ANYONE, {"link": "{link}"})},
    "sign-out/": {"POST": SIGNED_IN},
    "account/": {"GET": SIGNED_IN},
    "account/password/": {
        "GET": SIGNED_IN,
        "POST": (SIGNED_IN, {"password": "long enough to do", "again": "long enough to do"}),
    },
    "login/": {"GET": SIGNED_IN, "POST": (SIGNED_IN, {"code": "{code}", "allow": ""})},
    "demo/accounts/": {"GET": ADMIN, "POST": (ADMIN, {"email": "viewer@test.example"})},
    "workloads/": {"GET": SIGNED_IN},
    "workloads/new/": {"GET": ANY_SUBMITTER, "POST": (SUBMITTERS, WORKLOAD)},
    "workloads/{queued}/": {"GET": MEMBERS},
    "workloads/{queued}/logs/": {"GET": MEMBERS},
    "workloads/{asking}/approve/": {"POST": LEAD},
    "workloads/{asking}/reject/": {"POST": LEAD},
    "workloads/{approved}/revoke/": {"POST": LEAD},
    "workloads/{queued}/cancel/": {"POST": OWNER},
    "workloads/{queued}/change/": {"POST": (OWNER, {"priority": "low"})},
    "workloads/{queued}/pause/": {"POST": OWNER},
    "workloads/{paused}/resume/": {"POST": OWNER},
    "workloads/{ended}/retry/": {"POST": SUBMITTERS},
    "workloads/{ended}/delete/": {"POST": OWNER},
    "approvals/": {"GET": SIGNED_IN},
    "organisation/": {"GET": SIGNED_IN},
    "organisation/access/": {"GET": ADMIN},
    "departments/research/": {"GET": MEMBERS},
    "departments/research/access/": {"GET": HEAD},
    "projects/llm/": {"GET": MEMBERS},
    "projects/llm/access/": {"GET": MEMBERS},
    "projects/llm/edit/": {"GET": HEAD, "POST": (HEAD, {"above": "research", "guaranteed-h100": "8"})},
    "new/project/": {"GET": HEAD, "POST": (HEAD, {"name": "new", "above": "research"})},
    "new/quota-request/": {"GET": ANY_LEAD, "POST": (LEAD, MORE | {"scope": "project:llm"})},
    "quota-requests/{more}/": {"GET": MEMBERS},
    "quota-requests/{more}/approve/": {"POST": HEAD},
    "quota-requests/{more}/reject/": {"POST": HEAD},
    "quota-requests/{more}/cancel/": {"POST": LEAD},
    "pools/": {"GET": SIGNED_IN},
    "pools/a40/edit/": {"GET": ADMIN, "POST": (ADMIN, {"gpus": "8"})},
    "new/pool/": {"GET": ADMIN, "POST": (ADMIN, {"name": "new"})},
    "presets/": {"GET": SIGNED_IN},
    "presets/own/edit/": {"GET": LEAD, "POST": (LEAD, {"scope": "project:llm"})},
    "presets/own/delete/": {"POST": LEAD},
    "new/preset/": {"GET": ANY_LEAD, "POST": (LEAD, {"name": "new", "scope": "project:llm"})},
    "new/member/": {
        "GET": ANY_LEAD,
        "POST": (LEAD, {"email": "new@test.example", "role": "viewer", "scope": "project:llm"}),
    },
    "new/service-account/": {
        "GET": ANY_LEAD,
        "POST": (LEAD, {"name": "new", "role": "viewer", "scope": "project:llm"}),
    },
    "members/{grant}/remove/": {"POST": LEAD},
    "tokens/": {"GET": SIGNED_IN, "POST": (SIGNED_IN, {"name": "new"})},
    "tokens/{owner_token}/revoke/": {"POST": {"owner"}},
    "service-accounts/robot/tokens/": {"GET": LEAD, "POST": ({"admin", "lead"}, {"name": "new"})},
    "service-accounts/robot/tokens/{robot_token}/revoke/": {"POST": LEAD},
    "people/": {"GET": ADMIN},
    "people/{person}/": {"GET": ADMIN, "POST": (ADMIN, {"email": "renamed@test.example"})},
    **{f"people/{{person}}/{action}/": {"POST": ADMIN} for action in ("activate", "deactivate", "reset", "link")},
    "roles/": {"GET": SIGNED_IN},
    "new/role/": {"GET": ADMIN, "POST": (ADMIN, {"name": "new"})},
    "roles/custom/edit/": {"GET": ADMIN, "POST": (ADMIN, TITLE)},
    "roles/custom/delete/": {"POST": ADMIN},
    "security/": {"GET": ADMIN, "POST": (ADMIN, {"passwords": "true"})},
    "new/provider/oidc/": {"GET": ADMIN, "POST": (ADMIN, OIDC)},
    "providers/partner/edit/": {"GET": ADMIN},
    "providers/partner/check/": {"POST": ADMIN},
    "providers/partner/delete/": {"POST": ADMIN},
    "audit/": {"GET": HEAD},
    "audit/export/": {"GET": HEAD},
    # Without a provider's answer, these let nobody in.
    "sso/partner/callback/": {"GET": NO_ONE, "POST": NO_ONE},
    "sso/partner/acs/": {"POST": ANYONE},
    "sso/partner/acs/finish/": {"GET": NO_ONE, "POST": NO_ONE},
    "sso/partner/sls/": {"GET": NO_ONE, "POST": NO_ONE},
    "sso/partner/metadata/": {"GET": ANYONE, "POST": NO_ONE},
}
