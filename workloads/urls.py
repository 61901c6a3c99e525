"""The app's routes: `api` under /api/v1/, and `pages` at the root."""

from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from core.http.routes import BRANCH, ID, KEY, NAME
from workloads.api import adoption as adoption_api
from workloads.api import approvals as approvals_api
from workloads.api import arrays as arrays_api
from workloads.api import bulk_actions as bulk_actions_api
from workloads.api import catalog as catalog_api
from workloads.api import code as code_api
from workloads.api import data as data_api
from workloads.api import kubeconfigs as kubeconfigs_api
from workloads.api import logs as logs_api
from workloads.api import maintenance as maintenance_api
from workloads.api import outputs as outputs_api
from workloads.api import unknown_jobs as unknown_jobs_api
from workloads.api import uploads as uploads_api
from workloads.api import usage as usage_api
from workloads.api import workloads as workloads_api
from workloads.views import (
    adoption,
    bulk_actions,
    catalog,
    credentials,
    data,
    files,
    listing,
    logs,
    maintenance,
    node_map,
    organisation,
    outputs,
    submit,
    unknown_jobs,
    uploads,
    workloads,
)

_ITEM = "(?P<kind>environment|preset|template)"

_router = SimpleRouter()
_router.register("workloads", workloads_api.WorkloadViewSet, basename="api-workloads")
_router.register("arrays", arrays_api.ArrayViewSet, basename="api-arrays")
_router.register("approvals", approvals_api.ApprovalViewSet, basename="api-approvals")
_router.register("environments", catalog_api.EnvironmentViewSet, basename="api-environments")
_router.register("presets", catalog_api.PresetViewSet, basename="api-presets")
_router.register("templates", catalog_api.TemplateViewSet, basename="api-templates")
_router.register("data-sources", data_api.DataSourceViewSet, basename="api-data-sources")
_router.register("credentials", data_api.CredentialViewSet, basename="api-credentials")
_router.register("maintenance", maintenance_api.MaintenanceViewSet, basename="api-maintenance")
_router.register("unknown-jobs", unknown_jobs_api.UnknownJobViewSet, basename="api-unknown-jobs")

api = [
    path("workloads/actions/", bulk_actions_api.BulkActionView.as_view()),  # first, or it would be taken for an id
    *_router.urls,
    path("workloads/<str:id>/logs/lines/", logs_api.LogLinesView.as_view(), name="api-workloads-log-lines"),
    path("workloads/<str:id>/logs/search/", logs_api.LogSearchView.as_view()),
    path("workloads/<str:id>/outputs/", outputs_api.OutputListView.as_view()),
    path("workloads/<str:id>/outputs/download/", outputs_api.OutputArchiveView.as_view()),
    path("workloads/<str:id>/outputs/file/", outputs_api.OutputFileView.as_view()),
    path("code/", code_api.CodeView.as_view()),
    path("code/uploads/", uploads_api.CodeUploadsView.as_view()),
    path("data-sources/<str:name>/uploads/", uploads_api.FileUploadsView.as_view()),
    path("uploads/<str:id>/", uploads_api.UploadView.as_view()),
    path("projects/<str:name>/kubeconfig/", kubeconfigs_api.KubeconfigView.as_view()),
    path("projects/<str:name>/namespace/", adoption_api.NamespaceView.as_view()),
    re_path(
        f"^projects/{NAME}/namespace/policies/(?P<policy>network|pod-security)/$",
        adoption_api.NamespacePolicyView.as_view(),
    ),
    path("budgets/", usage_api.BudgetListView.as_view()),
    path("usage/", usage_api.UsageView.as_view()),
]
pages = [
    path("workloads/", listing.workload_list, name="workloads"),
    path("workloads/bulk/", bulk_actions.bulk_action, name="workloads-bulk"),
    path("workloads/new/", submit.new_workload, name="new-workload"),
    path("workloads/new/preview/", submit.preview, name="new-workload-preview"),
    path("workloads/<key>/", workloads.workload_page, name="workload"),
    path("workloads/<key>/logs/", logs.download, name="workload-logs"),
    path("workloads/<key>/logs/lines/", logs.lines, name="workload-log-lines"),
    path("workloads/<key>/logs/search/", logs.search, name="workload-log-search"),
    re_path(
        f"^workloads/{KEY}/(?P<action>approve|reject|revoke|cancel|change|labels|pause|resume|retry|delete|share|keep-running)/$",
        workloads.workload_action,
        name="workload-action",
    ),
    path("workloads/<key>/open/", workloads.open_tool, name="workload-open"),
    path("workloads/<key>/outputs/", outputs.outputs_page, name="outputs"),
    path("workloads/<key>/outputs/download/", outputs.download_outputs, name="outputs-download"),
    path("workloads/<key>/outputs/file/", outputs.download_output_file, name="outputs-file"),
    path("code/", submit.upload_code, name="code-upload"),
    path("code/uploads/", uploads.begin_code_upload, name="code-uploads"),
    path("data-sources/<name>/uploads/", uploads.begin_file_upload, name="data-source-uploads"),
    path("uploads/<key>/", uploads.upload_in_parts, name="upload"),
    path("uploads/<key>/cancel/", uploads.cancel_upload, name="upload-cancel"),
    path("projects/<name>/kubeconfig/", workloads.download_kubeconfig, name="project-kubeconfig"),
    path("data-sources/", data.source_list, name="data-sources"),
    re_path("^new/data-source/(?P<sort>volume|claim|nfs|bucket|git)/$", data.edit_source, name="new-data-source"),
    path("data-sources/<name>/edit/", data.edit_source, name="data-source-edit"),
    path("data-sources/<name>/delete/", data.remove_source, name="data-source-delete"),
    path("data-sources/<name>/", files.browse, name="data-source"),
    path("data-sources/<name>/preview/", files.preview, name="data-source-preview"),
    path("data-sources/<name>/file/", files.transfer, name="data-source-file"),
    path("data-sources/<name>/archive/", files.download_folder, name="data-source-archive"),
    re_path(
        f"^data-sources/{NAME}/files/(?P<action>folder|rename|delete)/$", files.file_action, name="data-source-action"
    ),
    path("credentials/", credentials.credential_list, name="credentials"),
    re_path("^new/credential/(?P<kind>env|s3|registry|ngc|git)/$", credentials.edit_credential, name="new-credential"),
    re_path(f"^credentials/{ID}/edit/$", credentials.edit_credential, name="credential-edit"),
    re_path(f"^credentials/{ID}/delete/$", credentials.remove_credential, name="credential-delete"),
    path("projects/<name>/namespace/", adoption.namespace_page, name="project-namespace"),
    re_path(
        f"^projects/{NAME}/namespace/(?P<policy>network|pod-security)/$",
        adoption.policy_page,
        name="project-namespace-policy",
    ),
    path("maintenance/", maintenance.window_list, name="maintenance"),
    path("new/maintenance/", maintenance.new_window, name="new-maintenance"),
    re_path(f"^maintenance/{ID}/$", maintenance.window_page, name="maintenance-window"),
    re_path(f"^maintenance/{ID}/end/$", maintenance.end_window, name="maintenance-end"),
    path("unknown-jobs/", unknown_jobs.job_list, name="unknown-jobs"),
    re_path(f"^unknown-jobs/{ID}/delete/$", unknown_jobs.delete_job, name="unknown-job-delete"),
    path("pools/<name>/", node_map.pool_page, name="pool"),
    re_path(f"^{_ITEM}s/$", catalog.item_list, name="catalog"),
    re_path(f"^{_ITEM}s/{NAME}/edit/$", catalog.edit_item, name="catalog-item-edit"),
    re_path(f"^{_ITEM}s/{NAME}/delete/$", catalog.delete_catalog_item, name="catalog-delete"),
    re_path(f"^new/{_ITEM}/$", catalog.edit_item, name="new-catalog-item"),
    path("organisation/", organisation.branch_page, name="organisation"),
    re_path(f"^{BRANCH}s/{NAME}/$", organisation.branch_page, name="branch"),
    re_path(f"^{BRANCH}s/{NAME}/budgets/$", organisation.personal_budgets_page, name="branch-budgets"),
]
