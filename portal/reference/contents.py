"""The reference's table of contents: each route's subject, and each operation's summary."""

from typing import NamedTuple


class Subject(NamedTuple):
    about: str
    routes: str  # the first parts of their paths


SUBJECTS = {
    "Workloads": Subject("Submitting, following and deciding work.", "workloads approvals code available"),
    "Experiments": Subject("Searches over hyperparameters, and their trials.", "experiments"),
    "Results": Subject("Runs, checkpoints and the model registry.", "runs checkpoints models"),
    "Catalogue": Subject("What people choose from when they submit.", "environments presets templates"),
    "Data": Subject("Data sources, their files, and credentials.", "data-sources credentials"),
    "Organisation": Subject(
        "Departments and projects with their quotas, and the site file.",
        "site departments projects policy quota-requests temporary-quotas loans checklist",
    ),
    "Pools": Subject(
        "Clusters, pools and nodes.", "clusters pools pool-suggestions nodes maintenance unmanaged-pods unknown-jobs"
    ),
    "Usage": Subject("What is used and what it costs.", "usage budgets prices price-corrections attention history"),
    "People": Subject("Accounts, roles and tokens.", "me people service-accounts grants roles who-can tokens login"),
    "Security": Subject("Signing in, secrets and the audit log.", "access providers secrets outbound audit"),
    "Events": Subject("What has happened, and who is told.", "events webhooks notifications"),
    "Schemas": Subject("What describes the API and the files.", "schema schemas"),
}

# The usual actions on a collection are worded from its path. These are the others, by operationId.
_SUMMARIES = """
workloads_create: Submit a workload
workloads_bulk_create: Submit many workloads
workloads_dry_run_create: Ask what a workload would do
workloads_partial_update: Change a workload's time limit or priority
workloads_approve_create: Approve a workload
workloads_reject_create: Reject a workload
workloads_revoke_create: Take a workload's approval back
workloads_cancel_create: Cancel a workload
workloads_pause_create: Pause a workload
workloads_resume_create: Resume a workload
workloads_retry_create: Submit an ended workload again
workloads_rerun_create: Submit a workload again with changes
workloads_share_create: Share a workload
workloads_keep_running_create: Keep an idle workload running
workloads_exec_create: Get a ticket to run commands in a workload
workloads_port_forward_create: Get a ticket to forward a workload's port
workloads_logs_retrieve: Read a workload's log
workloads_events_list: List a workload's timeline
workloads_effect_retrieve: Ask what approving a workload would do
workloads_document_retrieve: Get a workload as a workload file
workloads_activity_retrieve: Get a running workload's activity
workloads_outputs_retrieve: List a workload's outputs
workloads_outputs_download_retrieve: Download a workload's outputs as a tar
workloads_outputs_file_retrieve: Download one of a workload's outputs
workloads_metrics_retrieve: List a workload's metrics
workloads_curve_retrieve: Get a metric's curve
approvals_list: List what waits for the caller's approval
code_create: Send code
available_retrieve: List what the caller could start now
experiments_dry_run_create: Check an experiment
experiments_fork_create: Fork an experiment
experiments_pause_create: Pause an experiment
experiments_resume_create: Resume an experiment
experiments_cancel_create: Cancel an experiment
experiments_approve_create: Approve an experiment
experiments_reject_create: Reject an experiment
experiments_revoke_create: Take an experiment's approval back
experiments_trials_list: List an experiment's trials
experiments_trial_retrieve: Get a trial
experiments_checkpoints_list: List an experiment's checkpoints
experiments_best_checkpoint_retrieve: Get an experiment's best checkpoint
runs_artifacts_retrieve: List a run's artifacts
runs_artifact_retrieve: Download an artifact
checkpoints_files_retrieve: List a checkpoint's files
checkpoints_download_retrieve: Download a checkpoint as a tar
checkpoints_register_create: Register a checkpoint as a model's version
models_versions_list: List a model's versions
models_version_retrieve: Get a version
models_versions_destroy: Delete a version
models_versions_download_retrieve: Download a version as a tar
models_versions_code_retrieve: Download a version's code
models_versions_alias_create: Give a version an alias
models_aliases_destroy: Take an alias away
data_sources_files_retrieve: List a folder
data_sources_file_retrieve: Download a file
data_sources_file_update: Upload a file
data_sources_file_destroy: Delete a file or a folder
data_sources_folder_create: Make a folder
data_sources_rename_create: Rename a file or a folder
site_create: Apply a site file
site_retrieve: Export the site file
projects_kubeconfig_create: Get a kubeconfig for a project
projects_namespace_retrieve: Get a project's bound namespace
projects_namespace_policies_retrieve: Preview a namespace's policy
projects_namespace_policies_update: Add a policy to a namespace
projects_namespace_policies_destroy: Take a policy off a namespace
policy_retrieve: Get the site's policy
policy_partial_update: Change the site's policy
quota_requests_create: Ask for more quota
quota_requests_approve_create: Approve a quota request
quota_requests_reject_create: Reject a quota request
quota_requests_cancel_create: Cancel a quota request
loans_create: Lend GPUs
loans_end_create: End a loan
checklist_retrieve: Get the first-run checklist
checklist_partial_update: Hide or show the checklist
pools_map_retrieve: Get a pool's map
pool_suggestions_retrieve: List suggested pools
maintenance_list: List maintenance windows
maintenance_create: Drain nodes or pause a pool
maintenance_retrieve: Get a maintenance window
maintenance_dry_run_create: Ask what a window would stop
maintenance_impact_retrieve: Get what a window stops
maintenance_end_create: End a maintenance window
unmanaged_pods_retrieve: List unmanaged pods
unknown_jobs_list: List unknown Jobs
unknown_jobs_retrieve: Get an unknown Job
unknown_jobs_destroy: Delete an unknown Job
usage_retrieve: Get the tree of quotas with its use
usage_report_retrieve: Get a usage report
usage_report_export_retrieve: Export a usage report
budgets_retrieve: List budgets
prices_retrieve: Get the currency and the prices
prices_partial_update: Change the currency or prices
attention_retrieve: List what needs attention
history_site_retrieve: Get the site file of a replay
history_jobs_retrieve: Get the jobs of a replay
me_retrieve: Get the caller
people_retrieve: Get a person
people_partial_update: Change a person
people_profile_retrieve: Get a person's roles and identity
people_reset_sign_in_create: Reset a person's sign-in
people_sign_in_link_create: Make a sign-in link
people_belongings_retrieve: List a person's belongings
people_hand_over_create: Hand a person's belongings over
people_stop_create: Stop a person's belongings
service_accounts_tokens_list: List a service account's tokens
service_accounts_tokens_create: Create a token for a service account
service_accounts_token_retrieve: Get a service account's token
service_accounts_tokens_destroy: Revoke a service account's token
grants_create: Give a role
grants_destroy: Take a role away
who_can_retrieve: List who can do what
tokens_destroy: Revoke a token
tokens_current_retrieve: Get the request's own token
tokens_current_destroy: Revoke the request's own token
login_create: Start a terminal's login
login_token_create: Finish or refresh a terminal's login
access_retrieve: Get the rules of access
access_partial_update: Change the rules of access
providers_check_create: Check a provider
audit_list: Search the audit log
audit_export_retrieve: Export the audit log
outbound_retrieve: Get the internal addresses that may be called
outbound_partial_update: Change the internal addresses that may be called
events_retrieve: Read the feed of events
webhooks_test_create: Send a webhook a test
webhooks_rotate_secret_create: Give a webhook a new secret
webhooks_deliveries_list: List a webhook's deliveries
webhooks_delivery_retrieve: Get a delivery
webhooks_deliveries_redeliver_create: Deliver an event again
notifications_read_create: Mark notifications as read
notifications_preferences_retrieve: Get how the caller is notified
notifications_preferences_partial_update: Change how the caller is notified
schema_retrieve: Get this OpenAPI document
file_schema_retrieve: Get the JSON Schema of a file
"""
SUMMARIES = dict(line.split(": ") for line in _SUMMARIES.strip().splitlines())
_VERBS = {"create": "Create", "retrieve": "Get", "partial_update": "Change", "destroy": "Delete"}


def subject_of(route: str) -> str | None:
    return next((name for name, subject in SUBJECTS.items() if route in subject.routes.split()), None)


def usual_summary(route: str, action: str) -> str | None:
    nouns = route.replace("-", " ")
    if action in _VERBS:
        return f"{_VERBS[action]} {'an' if nouns[0] in 'aeiou' else 'a'} {nouns.removesuffix('s')}"
    return f"List {nouns}" if action == "list" else None
