"""Sending code, templates, and running again with changes."""

import io
import subprocess
import tarfile
import zipfile
from datetime import timedelta

import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from turnwell.errors import Refusal
from turnwell.packing import pack
from workloads.models import CodeArchive, Workload
from workloads.selectors.workload_files import document_of
from workloads.services.code import delete_unused_code
from workloads.storage.code_archives import repack
from workloads.views.workload_form import WorkloadForm


def tar(*members):
    """Each is a name with its content, or with the target of a link."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def send(caller, archive, project="llm"):
    return caller.upload(f"code/?project={project}", archive, "POST")


@pytest.mark.parametrize(
    ("archive", "words"),
    [
        (tar(("../up", b"x")), "points outside"),
        (tar(("/etc/passwd", b"x")), "points outside"),
        (tar(("link", "/etc")), "points outside"),
        (tar(("a/link", "b/../../..")), "points outside"),
        (tar(("link", "."), ("link/x", b"x")), "lies under a link"),
        (tar(("bomb", bytes(20_000))), "Unpacked, the code is larger"),
        (tar(("cut", b"x" * 5000))[:70], "not a whole tar"),
        (tar(("n" * 100_000, b"x")), "names and attributes are too long"),
        (b"print('hello')", "not a whole tar"),
        (tar(), "holds no files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_in_words(archive, words):
    with pytest.raises(Refusal, match=words):
        repack(io.BytesIO(archive), io.BytesIO(), limit=1000)


@pytest.mark.parametrize("packing", ["", "gz", "bz2", "xz"])
def test_a_tar_is_taken_however_it_is_packed(packing):
    with tarfile.open(fileobj=(sent := io.BytesIO()), mode=f"w:{packing}") as archive:
        for name in "a/b/c", "a/d":
            (member := tarfile.TarInfo(name)).size = 100_000
            archive.addfile(member, io.BytesIO(name[-1].encode() * 100_000))
    kept = io.BytesIO()
    assert repack(sent, kept, limit=10**6) == 2
    with tarfile.open(fileobj=io.BytesIO(kept.getvalue())) as archive:
        assert archive.extractfile("a/d").read() == b"d" * 100_000


def test_a_folder_is_packed_without_what_its_ignore_files_name(tmp_path):
    files = {
        ".git/HEAD": "",
        ".gitignore": "\ufeff*.ckpt\r\ndata/\r\n",
        "app/.turnwellignore": "!keep.ckpt\n/local.py\n",
        **dict.fromkeys(["app/a.ckpt", "app/keep.ckpt", "app/local.py", "app/lib/local.py", "app/data/x"], ""),
        **dict.fromkeys(["app/env/pyvenv.cfg", "app/__pycache__/a.pyc"], ""),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "app/inner").symlink_to(tmp_path / "app/lib")
    pack(tmp_path / "app", packed := io.BytesIO())
    repack(packed, checked := io.BytesIO(), 10**6)
    with tarfile.open(fileobj=io.BytesIO(checked.getvalue())) as archive:
        assert archive.getnames() == [".turnwellignore", "inner", "keep.ckpt", "lib", "lib/local.py"]
    (tmp_path / "app/outer").symlink_to("/etc")
    with pytest.raises(Refusal, match="outer points outside"):
        pack(tmp_path / "app", io.BytesIO())


@pytest.mark.parametrize(
    "inner", ["/*\n!/conf/\n", "!conf/\n", "!conf\n", "conf/*\n!conf/a.py\n", "*\n!*/\n!*.py\n", "**/sub\n"]
)
def test_what_is_sent_is_what_git_would_keep(tmp_path, inner):
    for name in "app/conf/.env", "app/conf/a.py", "app/conf/sub/k.pem", "app/conf/sub/b.py", "app/c.txt":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text(".env\n*.pem\n")
    (tmp_path / "app/.gitignore").write_text(inner)
    kept = subprocess.check_output(
        "git init -q; git ls-files -o --exclude-standard", shell=True, cwd=tmp_path, text=True
    )
    pack(tmp_path, packed := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
        assert sorted(member.name for member in archive if member.isreg()) == sorted(kept.split())


def test_running_again_with_code_or_an_image_uses_those_everywhere(cast):
    cast.admin.apply(environments=[{"name": "nemo", "working_dir": "/workspace"}])
    key = cast.owner.submit(environment="nemo", framework="mpi", launcher={"command": "mpirun x"})
    again = cast.owner.act("rerun", key, 201, image="newer", code=send(cast.owner, tar(("a", b"x"))).json()["id"])
    assert (again["working_dir"], again["launcher"]["image"]) == ("", "newer")


def test_code_runs_in_its_own_project_and_is_kept_only_while_it_is_used(cast, workers, settings, tmp_path):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("lib\\run.sh", "echo sent")
    code, unused = (send(cast.owner, zipped.getvalue()).json()["id"] for _ in range(2))
    key = cast.owner.submit(command="sh lib/run.sh", code=code)
    workers.until(key, "succeeded")
    assert cast.owner.log(key) == "sent\n"
    cast.owner.expect(400, "POST", "workloads/", {"project": "vision", "command": "x", "code": unused})
    CodeArchive.objects.update(created_at=timezone.now() - timedelta(days=2))
    delete_unused_code()
    assert [path.stem for path in tmp_path.glob("files/code/*")] == [code]
    settings.MAX_CODE_SIZE = 10
    refusal = send(cast.owner, zipped.getvalue())
    assert (refusal.status_code, "the limit is 10 B" in refusal.json()["detail"]) == (413, True)


def test_unused_code_stays_for_a_backup_that_has_just_begun(cast, tmp_path, monkeypatch):
    unused = send(cast.owner, tar(("a", b"x"))).json()["id"]
    CodeArchive.objects.update(created_at=timezone.now() - timedelta(days=2))
    with monkeypatch.context() as patch:
        patch.setattr("workloads.services.code.may_erase", lambda: False)
        delete_unused_code()
    assert [path.stem for path in tmp_path.glob("files/code/*")] == [unused]
    delete_unused_code()
    assert not list(tmp_path.glob("files/code/*"))


def test_a_template_fills_in_what_a_request_leaves_out(cast):
    workload = {
        "environment": "nemo",
        "env": {"LR": "1e-5", "A": "a"},
        "resources": {"gpus": 2, "cpu": "4"},
        "time_limit": "4h",
    }
    cast.lead.apply(templates=[{"name": "tune", "project": "llm", "workload": workload}])
    made = cast.owner.expect(
        201, "POST", "workloads/", {"Template": "tune", "env": {"A": "b"}, "resources": {"gpus": 1}}
    )
    assert (made["project"], made["env"], made["time_limit"]) == ("llm", {"LR": "1e-5", "A": "b", "B": "kept"}, "4h")
    assert made["resources"] == {"gpus": 1, "gpu_memory": None, "cpu": "4", "memory": None, "disk": None}
    assert (
        "is for project llm"
        in cast.owner.expect(400, "POST", "workloads/", {"template": "tune", "project": "vision"})["detail"]
    )
    assert "LR=1e-5" in cast.owner.browser.get("/workloads/new/?template=tune").text


def test_running_again_changes_only_what_is_named_by_api_and_nothing_by_an_untouched_form(cast, workers):
    cast.lead.apply(data_sources=[{"name": name, "project": "llm", "size": "1Gi"} for name in ("one", "two")])
    launcher = {"command": ["mpirun", "a b"], "env": {"L": "1"}, "resources": {"cpu": 2}}
    fields = {
        "framework": "mpi",
        "workers": 2,
        "launcher": launcher,
        "data": ["one", "two:/x:ro"],
        "env": {"A": "a", "B": "b"},
    }
    key = cast.owner.submit(**fields, time_limit="1h", code=send(cast.owner, tar(("a", b"x"))).json()["id"])
    before = document_of(Workload.objects.get(key=key))
    again = cast.teammate.act("rerun", key, 201, env={"A": None, "C": "c"}, time_limit=None, launcher={"args": "-v"})
    assert (again["env"], again["time_limit"], again["retry_of"]) == ({"B": "b", "C": "c"}, None, key)
    assert again["launcher"] == before["launcher"] | {"args": ["-v"]}

    form = cast.owner.browser.get(f"/workloads/new/?from={key}").context["form"]
    typed = {name: value for name in WorkloadForm.base_fields if (value := form[name].value()) is not None}
    answer = cast.owner.browser.post(f"/workloads/new/?from={key}", typed)
    assert document_of(Workload.objects.get(key=answer["Location"].split("/")[2])) == before


def test_the_form_for_running_again_keeps_each_mount_where_it_was(cast, workers):
    sources = [{"name": name, "project": "llm", "size": "1Gi", "path": f"/mnt/{name}"} for name in ("one", "two")]
    cast.lead.apply(data_sources=sources)
    key = cast.owner.submit(data=["one", "two:/data/two"])
    form = cast.owner.browser.get(f"/workloads/new/?from={key}").context["form"]
    assert form["data_sources"].value() == ["one", "two:/data/two"]


def test_the_same_code_is_stored_once_in_each_project_and_sending_it_again_keeps_it(cast):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("train.py", "print(1)")
    key = send(cast.owner, tar(("train.py", b"print(1)"))).json()["id"]
    CodeArchive.objects.update(created_at=timezone.now() - timedelta(days=2))
    file = CodeArchive.objects.get().file
    default_storage.delete(file)  # as after a restore without files
    assert send(cast.teammate, zipped.getvalue()).json()["id"] == key
    assert send(cast.owner, tar(("train.py", b"print(2)"))).json()["id"] != key
    elsewhere = send(cast.owner, zipped.getvalue(), "vision").json()["id"]
    assert elsewhere != key

    CodeArchive.objects.filter(key=elsewhere).update(created_at=timezone.now() - timedelta(days=2))
    delete_unused_code()
    assert CodeArchive.objects.count() == 2
    with default_storage.open(file) as stored, tarfile.open(fileobj=stored) as archive:
        assert archive.extractfile("train.py").read() == b"print(1)"
