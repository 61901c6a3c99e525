from django.urls import include, path, re_path

from events import urls as events
from experiments.api import agent
from experiments.pages import experiments, forms, registry, results
from portal.client import urls as client
from portal.dashboard import checklist, home
from portal.dashboard import page as dashboard
from portal.dashboard import urls as dashboard_urls
from portal.leaving import urls as leaving
from portal.reference import urls as reference
from quotas import urls as quota_urls
from quotas.pages import branches, clusters, pools, renaming
from tenants import urls as tenants
from tenants.pages import audit
from workloads.budgets import budgets_of
from workloads.pages import (
    adoption,
    catalog,
    credentials,
    data,
    files,
    listing,
    maintenance,
    node_map,
    submit,
    unknown_jobs,
    workloads,
)
from workloads.views import outputs

handler400 = "portal.errors.bad_request"
handler404 = "portal.errors.not_found"
handler500 = "portal.errors.server_error"

_BRANCH = "(?P<kind>department|project)"
_RENAMABLE = "(?P<kind>department|project|pool)"
_ITEM = "(?P<kind>environment|preset|template)"
_NAME = "(?P<name>[^/]+)"
_ID = "(?P<pk>[0-9]{1,18})"

urlpatterns = [
    path("api/v1/", include("portal.api")),
    path("api/agent/metrics/", agent.Metrics.as_view()),
    path("api/agent/", include("workloads.api.agent")),
    path("api/", include("experiments.mlflow.urls")),
    *events.pages,
    *tenants.pages,
    *quota_urls.pages,
    *dashboard_urls.pages,
    *leaving.pages,
    *client.pages,
    *reference.pages,
    path("", home.front_page),
    path("home/", home.home),
    path("dashboard/", dashboard.dashboard),
    path("dashboard/preview/", dashboard.preview_quota),
    path("attention/", dashboard.attention_page),
    path("checklist/", checklist.checklist_page),
    path("workloads/", listing.workload_list, name="workloads"),
    path("workloads/bulk/", listing.act_on_many),
    path("workloads/new/", submit.new_workload),
    path("workloads/new/preview/", submit.preview),
    path("workloads/<key>/", workloads.workload_page),
    path("workloads/<key>/logs/", workloads.workload_log),
    re_path(
        "^workloads/(?P<key>[^/]+)/(?P<action>approve|reject|revoke|cancel|change|pause|resume|retry|delete|share|keep-running)/$",
        workloads.act,
    ),
    path("workloads/<key>/open/", workloads.open_tool),
    path("workloads/<key>/results/", results.results_page),
    path("workloads/<key>/outputs/", outputs.outputs_page, name="outputs"),
    path("workloads/<key>/outputs/download/", outputs.download_outputs, name="outputs-download"),
    path("workloads/<key>/outputs/file/", outputs.download_output_file, name="outputs-file"),
    path("runs/<key>/artifacts/", results.artifacts),
    path("experiments/", experiments.experiment_list),
    path("experiments/bulk/", experiments.act_on_many),
    path("experiments/new/", forms.new_experiment),
    path("experiments/new/file/", forms.new_experiment, {"as_file": True}),
    path("experiments/<key>/", experiments.experiment_page),
    path("experiments/<key>/compare/", experiments.compare),
    path("experiments/<key>/fork/", forms.fork_experiment),
    re_path("^experiments/(?P<key>[^/]+)/(?P<action>pause|resume|cancel|revoke|delete)/$", experiments.act),
    path("checkpoints/<key>/", results.checkpoint_page),
    path("checkpoints/<key>/download/", results.download_checkpoint),
    path("checkpoints/<key>/delete/", results.remove_checkpoint),
    path("models/", registry.model_list),
    path("models/<name>/", registry.model_page),
    re_path(f"^models/{_NAME}/(?P<action>describe|alias|unalias|delete)/$", registry.act),
    re_path(f"^models/{_NAME}/versions/(?P<version>[^/]+)/(?P<what>download|code)/$", registry.download),
    path("code/", submit.send_code),
    path("projects/<name>/kubeconfig/", workloads.download_kubeconfig),
    path("data-sources/", data.source_list),
    re_path("^new/data-source/(?P<sort>volume|claim|nfs|bucket|git)/$", data.edit_source),
    path("data-sources/<name>/edit/", data.edit_source),
    path("data-sources/<name>/delete/", data.remove_source),
    path("data-sources/<name>/", files.browse),
    path("data-sources/<name>/preview/", files.preview),
    path("data-sources/<name>/file/", files.transfer),
    re_path(f"^data-sources/{_NAME}/files/(?P<action>folder|rename|delete)/$", files.act),
    path("credentials/", credentials.credential_list),
    re_path("^new/credential/(?P<kind>env|s3|registry|ngc|git)/$", credentials.edit_credential),
    re_path(f"^credentials/{_ID}/edit/$", credentials.edit_credential),
    re_path(f"^credentials/{_ID}/delete/$", credentials.remove_credential),
    path("approvals/", workloads.inbox, name="approvals"),
    path("organisation/", branches.branch_page, {"budgets": budgets_of}),
    re_path(f"^{_BRANCH}s/{_NAME}/$", branches.branch_page, {"budgets": budgets_of}),
    re_path(f"^{_BRANCH}s/{_NAME}/edit/$", branches.edit_branch),
    re_path(f"^{_RENAMABLE}s/{_NAME}/rename/$", renaming.rename_page, name="rename"),
    re_path(f"^{_RENAMABLE}s/{_NAME}/delete/$", renaming.delete, name="delete"),
    path("projects/<name>/namespace/", adoption.namespace_page),
    re_path(f"^projects/{_NAME}/namespace/(?P<policy>network|pod-security)/$", adoption.policy_page),
    path("maintenance/", maintenance.window_list),
    path("new/maintenance/", maintenance.new_window),
    re_path(f"^maintenance/{_ID}/$", maintenance.window_page),
    re_path(f"^maintenance/{_ID}/end/$", maintenance.end_window),
    path("unknown-jobs/", unknown_jobs.job_list),
    re_path(f"^unknown-jobs/{_ID}/delete/$", unknown_jobs.delete_job),
    path("pools/", pools.pool_list),
    path("pools/<name>/", node_map.pool_page),
    path("pools/<name>/edit/", pools.edit_pool),
    path("pool-suggestions/", pools.accept_suggestions),
    path("new/cluster/", clusters.edit_cluster),
    path("clusters/<name>/edit/", clusters.edit_cluster),
    re_path(f"^{_ITEM}s/$", catalog.item_list),
    re_path(f"^{_ITEM}s/{_NAME}/edit/$", catalog.edit_item),
    re_path(f"^{_ITEM}s/{_NAME}/delete/$", catalog.remove_item),
    # Not under each kind's own path, where "new" could be somebody's name.
    re_path(f"^new/{_BRANCH}/$", branches.edit_branch),
    re_path(f"^new/{_ITEM}/$", catalog.edit_item),
    path("new/pool/", pools.edit_pool),
    path("audit/", audit.audit_log),
    path("audit/export/", audit.audit_export),
]
