import click

from turnwell.cli.output import json_option, print_json, print_rows, say
from turnwell.cli.portal import client


@click.group()
def namespace() -> None:
    """Adopt a namespace that is in use already."""


@namespace.command()
@click.argument("project")
@click.argument("name", metavar="NAMESPACE")
def bind(project: str, name: str) -> None:
    """Run a project's work in it from now on. Nothing in it is changed."""
    bound = client().projects.update(project, namespace=name)
    say(f"Project {bound['name']} has bound {bound['namespace']}.")


@namespace.command()
@click.argument("project")
@json_option
def show(project: str, as_json: bool) -> None:
    """Show its unmanaged pods, its claims and the policies that were added."""
    portal = client()
    found = portal.projects.namespace(project)
    pods = [pod for pod in portal.unmanaged_pods.list() if pod["namespace"] == found["namespace"]]
    if as_json:
        print_json(found.to_dict() | {"unmanaged": pods})
    elif not found["namespace"]:
        say("The project has bound no namespace.")
    else:
        say(f"Namespace {found['namespace']}. Policies added: {', '.join(found['policies']) or 'none'}.")
        columns = {"UNMANAGED POD": "name", "POOL": "pool", "NODE": "node", "GPUS": "gpus"}
        print_rows(pods, columns, False, "It has no unmanaged GPU pods.")
        columns = {"CLAIM": "name", "SIZE": "size", "ADOPTED AS": "data_source"}
        print_rows(found["claims"], columns, False, "It has no claims to adopt.")


@namespace.command()
@click.argument("project")
@click.argument("name", metavar="POLICY", type=click.Choice(["network", "pod-security"], case_sensitive=False))
@click.option("--consent", metavar="CODE", help="Add it. The code comes from the preview.")
@click.option("--remove", is_flag=True, help="Take it off again.")
@json_option
def policy(project: str, name: str, consent: str | None, remove: bool, as_json: bool) -> None:
    """Preview the policy network or pod-security, add it, or take it off."""
    if consent and remove:
        raise click.UsageError("Give --consent or --remove, not both.")
    projects = client().projects
    if remove:
        projects.remove_policy(project, name)
        say("The policy is taken off.", aside=as_json)
    elif consent:
        projects.add_policy(project, name, consent)
        say("The policy is added.", aside=as_json)
    elif as_json:
        print_json(projects.preview_policy(project, name))
    else:
        preview = projects.preview_policy(project, name)
        say("\n".join([preview["manifest"], *preview["effects"]]))
        say(f"Nothing is changed yet. To add it, run this again with --consent {preview['consent']}")


COMMANDS = [namespace]
