"""A backup's file: what opens, and what is refused before anything is touched."""

import gc
import hashlib
import io
import json
import tarfile
import tracemalloc
from datetime import UTC, datetime
from itertools import islice

import pytest
from click.testing import CliRunner
from django.db.migrations.loader import MigrationLoader

from portal.backups.archive import Backup, BackupWriter, Ending, Manifest, Table
from portal.backups.restoring import require_known_release
from turnwell.cli import main
from turnwell.errors import Refusal

MANIFEST = Manifest(
    release="0.1.0",
    made_at=datetime(2026, 1, 2, 3, 4, tzinfo=UTC),
    installation="bcdfgh",
    secret_key_mark="",
    has_files=True,
    migrations=[("tenants", "0001_initial")],
    tables={"tenants_scope": Table(columns=["id"], sequences={})},
)
MEMBERS = {"tables/tenants_scope/000000.gz": b"some rows", "files/runs/llm/b/artifacts/größe 1": b"some weights"}


def written(members=MEMBERS, **changes):
    writer = BackupWriter(output := io.BytesIO(), MANIFEST.model_copy(update=changes))
    for name, data in members.items():
        writer.add_bytes(name, data)
    writer.finish(Ending(rows={"tenants_scope": 2}, files=1, missing_files=0))
    return output.getvalue()


def members_of(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def packed(members):
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w") as tar:
        for name, data in members.items():
            header = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return output.getvalue()


def refusal(data):
    with pytest.raises(Refusal) as refused:
        require_known_release(Backup(io.BytesIO(data)))
    return refused.value.detail


def test_version_1_of_the_format_opens():
    """It is made here without the writer, so that reader and writer cannot drift away from it together."""
    manifest = {"format": "turnwell-backup", "version": 1, "release": "0.1.0", "made_at": "2026-01-02T03:04:00Z"}
    manifest |= {"installation": "bcdfgh", "secret_key_mark": "", "has_files": True, "migrations": []}
    manifest |= {"tables": {"t": {"columns": ["id"], "sequences": {"id": 7}}}}
    members = {"manifest.json": json.dumps(manifest).encode(), "tables/t/000000.gz": b"x", "files/code/b.tgz": b"code"}
    sums = {
        name.partition("/")[0]: hashlib.sha256(b"%s\0%d\0%s" % (name.encode(), len(data), data)).hexdigest()
        for name, data in members.items()
    }
    ending = {"rows": {"t": 1}, "files": 1, "missing_files": 0, "sha256": sums}
    backup = Backup(io.BytesIO(packed(members | {"end.json": json.dumps(ending).encode()})))
    assert [(path, content.read()) for path, content in backup.members_in("files")] == [("code/b.tgz", b"code")]
    assert backup.manifest.tables["t"].sequences == {"id": 7}


def test_every_migration_can_run_in_a_restores_transaction_and_none_is_squashed():
    migrations = MigrationLoader(None).disk_migrations
    assert [key for key, each in migrations.items() if not each.atomic or each.replaces] == []


def test_a_backup_is_a_plain_tar_and_can_be_checked_without_a_portal():
    assert list(members_of(written())) == ["manifest.json", *MEMBERS, "end.json"]
    checked = CliRunner().invoke(main, ["restore", "-", "--check"], input=written())
    assert checked.output == "The backup is whole. It was made at 2026-01-02 03:04 UTC, and holds 2 rows and 1 file.\n"
    assert "No such file" in CliRunner().invoke(main, ["restore", "nowhere.tar", "--check"]).output


def test_a_file_that_is_cut_short_anywhere_is_refused():
    whole = written()
    for length in range(512, len(whole.rstrip(b"\0")), 64):
        assert "cut short" in refusal(whole[:length]), length


def test_a_change_to_any_byte_that_counts_is_refused():
    whole, members = written(), members_of(written())
    for text, section in (b"some rows", "tables"), (b"some weights", "files"), (b"bcdfgh", "manifest.json"):
        assert f"the checksum of its {section} does not match" in refusal(whole.replace(text, text.upper()))
    assert "cut short or damaged" in refusal(whole.replace(b"000000.gz", b"000001.gz"))
    assert "its tables does not match" in refusal(packed({k: v for k, v in members.items() if "tables/" not in k}))
    assert "something follows its end" in refusal(packed(members | {"files/code/b.tgz": b""}))
    assert "its ending cannot be read" in refusal(packed(members | {"end.json": b"[" * 10**5}))
    assert "its manifest cannot be read" in refusal(packed(members | {"manifest.json": b"[" * 10**5}))


@pytest.mark.parametrize("data", [b"", b"a note", bytes(2000), packed({"site.yaml": b""})], ids=len)
def test_another_kind_of_file_is_refused(data):
    assert "This is not a backup" in refusal(data)


@pytest.mark.parametrize(
    "name",
    ["/files/code/a", "files/runs/../../a", "files/logs//a", "files/a/b", "files/code/..\\a", "tables/other/0.gz", "a"],
)
def test_an_unsafe_path_is_refused(name):
    members = {"manifest.json": members_of(written())["manifest.json"], name: b""}
    assert "which `turnwell backup` never writes" in refusal(packed(members))


def test_a_link_is_refused():
    link = tarfile.TarInfo("files/runs/a")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    assert "never writes" in refusal(packed({"manifest.json": members_of(written())["manifest.json"], link: b""}))


@pytest.mark.parametrize("newer", [{"version": 2}, {"migrations": [("workloads", "9999_later")]}])
def test_a_backup_from_a_newer_release_is_refused(newer):
    assert "from a newer release, '9.0'" in refusal(written(release="9.0", **newer))


def test_memory_grows_with_neither_the_size_nor_the_number_of_files(tmp_path):
    with (tmp_path / "large").open("w+b") as large, (tmp_path / "backup").open("w+b") as file:
        large.truncate(64 * 2**20)
        tracemalloc.start()
        try:
            writer = BackupWriter(file, MANIFEST)
            writer.add("files/runs/large", 64 * 2**20, large)
            writer.finish(Ending(rows={}, files=1, missing_files=0))
            Backup(file)
            assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
        finally:
            tracemalloc.stop()
    files = Backup(io.BytesIO(written({f"files/runs/{number}": b"" for number in range(500)}))).members_in("files")
    assert len(list(islice(files, 499))) == 499
    assert sum(type(each) is tarfile.TarInfo for each in gc.get_objects()) < 100
