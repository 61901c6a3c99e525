"""The ways to a larger guarantee: a request for more quota, temporary quota, and a loan."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from turnwell.cli.commands.maintenance import PERIOD_COLUMNS
from turnwell.cli.commands.workloads import MAX_DECIDERS_SHOWN
from turnwell.cli.options import TIME_FORMAT_HELP, comment_option, given_options, numeric_id_argument, scope_options
from turnwell.cli.output import (
    Columns,
    field_columns,
    format_owner,
    json_option,
    local_time,
    print_json,
    print_line,
    print_result,
    print_rows,
    print_warnings,
    time_column,
)
from turnwell.cli.portal import get_client

if TYPE_CHECKING:
    from turnwell.records import Loan, QuotaRequest, TemporaryQuota


@click.group("quota-request")
def quota_request() -> None:
    """Ask for more quota, and decide such requests."""


@quota_request.command("create")
@scope_options("The {} that needs more quota.")
@click.option("--pool", required=True, help="The pool in which more is needed.")
@click.option("--more", required=True, help="How many GPUs to add to the guarantee.")
@click.option("--justification", required=True, help="Why the GPUs are needed, for those who decide.")
@click.option("--until", help="The date on which the GPUs go back. Default: they stay.")
@json_option
def create_request(as_json: bool, **options: str | None) -> None:
    """Ask the level above a project or a department for more quota."""
    _print_request(get_client().quota_requests.create(**given_options(options)), as_json)


@quota_request.command("list")
@json_option
def list_requests(as_json: bool) -> None:
    """List the requests for quota, the newest first."""
    columns: Columns = {
        "ID": "id",
        "FOR": lambda request: request.project or request.department,
        **field_columns("pool", "more"),
        "UNTIL": time_column("until"),
        "STATE": "state",
        "WHY": "justification",
    }
    print_rows(get_client().quota_requests.list(), columns, as_json, if_empty="There are no requests for quota.")


@quota_request.command("approve")
@numeric_id_argument("request_id")
@comment_option
@json_option
def approve_request(request_id: str, comment: str, as_json: bool) -> None:
    """Approve a request for quota."""
    _print_request(get_client().quota_requests.approve(request_id, comment), as_json)


@quota_request.command("reject")
@numeric_id_argument("request_id")
@comment_option
@json_option
def reject_request(request_id: str, comment: str, as_json: bool) -> None:
    """Reject a request for quota."""
    _print_request(get_client().quota_requests.reject(request_id, comment), as_json)


@quota_request.command("cancel")
@numeric_id_argument("request_id")
@click.option(
    "-m", "--comment", hidden=True, expose_value=False, help="Accepted as on the other commands, and ignored."
)
@json_option
def cancel_request(request_id: str, as_json: bool) -> None:
    """Withdraw a request for quota."""
    _print_request(get_client().quota_requests.cancel(request_id), as_json)


def _print_request(request: QuotaRequest, as_json: bool) -> None:
    if as_json:
        print_json(request)
        return
    print_line(f"Request {request.id} is {request.state}.")
    if request.deciders:
        deciders = " or ".join(request.deciders[:MAX_DECIDERS_SHOWN])
        print_line(f"{deciders} can decide it until {local_time(request['expires_at'])}.")
    print_warnings(request.warnings)


@click.group("temporary-quota")
def temporary_quota() -> None:
    """Guarantee more GPUs for a time."""


@temporary_quota.command("create")
@scope_options("The {} that gets the GPUs.")
@click.option("--pool", required=True, help="The pool in which the guarantee is raised.")
@click.option("--gpus", required=True, help="How many GPUs to add to the guarantee.")
@click.option("--ends", "ends_at", required=True, help=f"When the GPUs go back. {TIME_FORMAT_HELP}")
@click.option("--reason", help="The reason for the temporary quota.")
@json_option
def create_temporary_quota(as_json: bool, **options: str | None) -> None:
    """Raise the guarantee of a project or a department until a given time."""
    _print_temporary_quota(get_client().temporary_quotas.create(**given_options(options)), as_json)


@temporary_quota.command("list")
@json_option
def list_temporary_quotas(as_json: bool) -> None:
    """List temporary quotas, the newest first."""
    columns: Columns = {
        "ID": "id",
        "FOR": format_owner,
        **field_columns("pool", "gpus", "state"),
        "END": time_column("ends_at"),
        "WHY": "reason",
    }
    print_rows(get_client().temporary_quotas.list(), columns, as_json, if_empty="There is no temporary quota.")


@temporary_quota.command("end")
@numeric_id_argument("quota_id")
@json_option
def end_temporary_quota(quota_id: str, as_json: bool) -> None:
    """End a temporary quota now, with whatever was given out of it."""
    _print_temporary_quota(get_client().temporary_quotas.end(quota_id), as_json)


def _print_temporary_quota(quota: TemporaryQuota, as_json: bool) -> None:
    print_result(quota, f"Temporary quota {quota.id} is {quota.state}.", as_json)


@click.group()
def loan() -> None:
    """Lend guaranteed GPUs to a sibling, for a time."""


@loan.command("create")
@click.argument("lender")
@click.argument("borrower")
@click.option("--pool", required=True, help="The pool whose GPUs are lent.")
@click.option("--gpus", required=True, help="How many GPUs of the lender's guarantee are lent.")
@click.option("--kind", help="What both sides are, project or department, where their names could be either.")
@click.option("--starts", "starts_at", help=f"When the loan starts. {TIME_FORMAT_HELP} Default: now.")
@click.option("--ends", "ends_at", help=f"When the GPUs go back. {TIME_FORMAT_HELP} This is required.")
@click.option("--reason", help="The reason for the loan.")
@json_option
def create_loan(as_json: bool, **options: str | None) -> None:
    """Lend guaranteed GPUs from one project or department to a sibling."""
    if not options["ends_at"]:
        raise click.UsageError("Give --ends, which says when the GPUs go back.")
    _print_loan(get_client().loans.create(**given_options(options)), as_json)


@loan.command("list")
@json_option
def list_loans(as_json: bool) -> None:
    """List loans, the newest first."""
    columns = {"ID": "id", "FROM": "lender", "TO": "borrower", **field_columns("pool", "gpus"), **PERIOD_COLUMNS}
    print_rows(get_client().loans.list(), columns, as_json, if_empty="There are no loans.")


@loan.command("end")
@numeric_id_argument("loan_id")
@json_option
def end_loan(loan_id: str, as_json: bool) -> None:
    """Give a loan's GPUs back now, or cancel a loan that has not begun."""
    _print_loan(get_client().loans.end(loan_id), as_json)


def _print_loan(record: Loan, as_json: bool) -> None:
    print_result(record, f"Loan {record.id} is {record.state}.", as_json)
