"""What a download leaves on this machine, whatever the portal sends."""

import io
import os
import stat
import tarfile

import pytest

from turnwell.errors import Refusal
from turnwell.private_files import write_private
from turnwell.sdk import transfers

LINK, HARD_LINK, FOLDER = tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE


@pytest.fixture
def download(monkeypatch):
    monkeypatch.setattr(transfers, "fetch", lambda *_: iter([b"content"]))
    return lambda path, place, overwrite=False: transfers.download(None, "file/", path, place, overwrite=overwrite)


@pytest.fixture
def unpack(monkeypatch, tmp_path):
    """Each member is a name, with its type and its link where it is no file."""

    def unpack(*members):
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            for name, kind, link in (
                (each, tarfile.REGTYPE, "") if isinstance(each, str) else each for each in members
            ):
                member = tarfile.TarInfo(name)
                member.type, member.linkname, member.mode, member.mtime = kind, link, 0o4577, 10**9
                member.size = 2 * member.isreg()
                archive.addfile(member, io.BytesIO(b"ok"))
        monkeypatch.setattr(transfers, "fetch", lambda *_: iter([packed.getvalue()]))
        return transfers.unpack(None, "download/", tmp_path / "into")

    # As before Python 3.11.4. Later ones have a filter of their own.
    monkeypatch.delattr(tarfile, "data_filter", raising=False)
    extract_all = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda archive, path: extract_all(archive, path))
    return unpack


def test_a_file_with_the_longest_name_arrives(download, tmp_path):
    assert download(f"raw/{'学' * 85}", tmp_path).read_text() == "content"
    assert os.listdir(tmp_path) == ["学" * 85]


def test_a_download_that_cannot_be_saved_says_why_and_leaves_nothing(download, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    cases = [("x" * 300, ".", "too long"), ("", ".", "not a file's path"), ("a", "pipe", "not an ordinary file")]
    for path, place, cause in cases:
        with pytest.raises(Refusal, match=cause):
            download(path, place, overwrite=True)
    assert os.listdir() == ["pipe"]


def test_an_archive_arrives_with_its_links_and_without_dangerous_modes(unpack, tmp_path):
    members = (".", FOLDER, ""), ("c/last", LINK, "deep/w"), "c/deep/w", ("c/twin", HARD_LINK, "c/deep/w")
    [folder] = unpack(*members, ("c/empty", FOLDER, ""))
    assert (folder, sorted(os.listdir(folder))) == (tmp_path / "into/c", ["deep", "empty", "last", "twin"])
    assert os.readlink(folder / "last") == "deep/w"
    assert (folder / "last").read_text() == (folder / "twin").read_text() == "ok"
    found = (folder / "deep/w").stat()
    assert (stat.S_IMODE(found.st_mode), found.st_mtime) == (0o755, 10**9)


@pytest.mark.parametrize(
    "members",
    [
        ["../../outside"],
        [("a", LINK, "../..")],
        [("a", LINK, "/")],
        [("a", LINK, "../.."), "a/outside"],
        [("a", LINK, "../.."), ("a/outside", LINK, "x")],
        [("a", LINK, "b/.."), ("b", LINK, ".")],
        [("a", HARD_LINK, "../../outside")],
        [("a", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_archive_that_leads_outside_leaves_nothing(unpack, tmp_path, members):
    with pytest.raises(Refusal, match="could not be saved"):
        unpack("harmless", *members)
    assert list(tmp_path.rglob("*")) == [tmp_path / "into"]


def test_a_secret_that_cannot_be_written_leaves_no_copy(tmp_path):
    (tmp_path / "login.json").mkdir()
    with pytest.raises(IsADirectoryError):
        write_private(tmp_path / "login.json", "token")
    assert os.listdir(tmp_path) == ["login.json"]
