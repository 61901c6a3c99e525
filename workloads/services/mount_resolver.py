"""What a request brings with it: code, data sources and credentials."""

from functools import cache

from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import FieldErrors, Invalid
from turnwell.references import split_credential_reference
from workloads.backends.plans import CODE_FOLDER, HOME_FOLDER, MPI, data_variable
from workloads.models import CodeArchive, Credential, CredentialBinding, DataMount, DataSource, Workload
from workloads.models.credentials import CredentialQuerySet
from workloads.specs.workloads import MountSpec, WorkloadSpec


class MountResolver:
    def __init__(self, principal: Principal, project: Scope) -> None:
        account = principal.account
        assert account
        self._source = cache(lambda name: DataSource.objects.usable_in(project).resolve_nearest(name, ""))
        self._credential = cache(lambda name: _choose_credential(Credential.objects.usable_by(account, project), name))
        self._code = cache(lambda key: CodeArchive.objects.filter(project=project, key=key).first())

    def fill_in(self, workload: Workload, entry: WorkloadSpec) -> int | None:
        """Returns the cluster that its volumes are in."""
        problems, clusters = FieldErrors(), set()
        if entry.code:
            workload.code = self._code(entry.code)
            if not workload.code:
                problems.add(
                    "code", "No code with that id was sent for this project, or it has expired. Send it again."
                )
        taken = {CODE_FOLDER: "its code"} if entry.code else {}
        for index, mount in enumerate(entry.data):
            with problems.under(f"data.{index}"):
                source = self._source(mount.source)
                path = _check_mount(workload, entry, mount, source, taken)
                workload.data.append(
                    {"source": source.name, "id": source.pk, "path": path, "read_only": mount.read_only}
                )
                workload.mounts.append(DataMount(name=source.name, source=source, path=path, read_only=mount.read_only))
                clusters |= {source.cluster_id} - {None}
        if len(clusters) > 1:
            problems.add("data", "These volumes are in different clusters, and a workload runs in one.")
        for index, name in enumerate(dict.fromkeys(entry.credentials)):
            with problems.under(f"credentials.{index}"):
                credential, warning = self._credential(name)
                _add_credential(workload, credential, warning)
        if entry.checkpoints:
            with problems.under("checkpoints"):
                store = self._source(entry.checkpoints)
                workload.checkpoints = _check_store(workload, store)
                workload.checkpoint_source = store
                workload.is_checkpoint_source_pinned = True
        problems.raise_if_any()
        return next(iter(clusters), None)


def _add_credential(workload: Workload, credential: Credential, warning: str) -> None:
    if workload.credential_pins.get(credential.reference, credential.pk) != credential.pk:
        raise Invalid.at("", f"It already has a shared credential called {credential.name}. Choose one of the two.")
    if credential.reference in workload.credential_references:
        return
    pinned = None if credential.is_personal else credential
    binding = CredentialBinding(reference=credential.reference, credential=pinned, is_pinned=pinned is not None)
    workload.credential_bindings.append(binding)
    if warning:
        workload.notices += (warning,)


def _choose_credential(usable: CredentialQuerySet, reference: str) -> tuple[Credential, str]:
    """The credential that a request names, and a warning if the name fits two."""
    sort, name = split_credential_reference(reference)
    fitting = list(usable.nameable().called(reference))
    if not fitting and sort and (other := usable.nameable().called(name).first()):
        raise Invalid.at("", f"You have no {sort} credential {name} in this project. Did you mean {other.reference}?")
    if not fitting:
        login = usable.resolve_nearest(reference, "")
        raise Invalid.at("", f"{login.name} is a login. It is used without being named; leave it out.")
    if len(fitting) == 1 or not fitting[0].is_personal:
        return fitting[0], ""
    personal, shared = fitting[:2]
    warning = (
        f"It gets your personal credential {personal.name}, and not the shared one of that name. "
        f"Write {shared.reference} for that one, or {personal.reference} to say that you mean yours."
    )
    return personal, warning


def _check_store(workload: Workload, source: DataSource) -> str:
    if workload.is_workspace:
        raise Invalid.at("", "That is for training. A workspace keeps its home folder.")
    if not source.is_writable:
        raise Invalid.at("", f"Nothing can be written to {source.name}. Name a volume or a bucket that can be.")
    return source.name


def _check_mount(
    workload: Workload, entry: WorkloadSpec, mount: MountSpec, source: DataSource, taken: dict[str, str]
) -> str:
    """Returns its path, and adds that to `taken`."""
    for earlier in workload.mounts:
        if earlier.source_id == source.pk:
            raise Invalid.at("", f"{source.name} is named twice.")
        if earlier.name.lower() == source.name.lower():
            variable = data_variable(source.name)
            raise Invalid.at("", f"Two data sources called {source.name} would both set {variable}. Choose one.")
    if source.state == DataSource.State.FAILED:
        raise Invalid.at("", f"{source.name} cannot be used: {source.note}.")
    if source.is_for_one_node and (entry.workers > 1 or entry.framework == MPI):
        raise Invalid.at(
            "",
            f"{source.name} is ReadWriteOnce, so only one node can mount it, and this workload can span several. "
            "Use a ReadWriteMany volume, or one worker.",
        )
    if source.kind == DataSource.Kind.BUCKET:
        if mount.path or mount.read_only:
            raise Invalid.at("", "A bucket is not mounted: its address and keys are variables. Give only its name.")
        return ""
    path = mount.path or source.default_path
    home = workload.env.get("HOME", HOME_FOLDER) if workload.is_workspace else ""
    if f"{home}/".startswith(f"{path}/"):
        raise Invalid.at("path", f"{path} would hide the home folder, {home}. Choose another path.")
    for other, holder in taken.items():
        if f"{path}/".startswith(f"{other}/") or f"{other}/".startswith(f"{path}/"):
            raise Invalid.at(
                "path", f"{path} clashes with {other}, where {holder} is. Write {source.name}:/other/path."
            )
    taken[path] = source.name
    return path
