"""In a checkout, Git decides what is sent."""

import io
import os
import subprocess
import tarfile

import pytest

from turnwell.packing import pack, sizes_by_top_level_name


def git(folder, *arguments):
    options = "-c", "user.name=t", "-c", "user.email=t@test.example", "-c", "protocol.file.allow=always"
    subprocess.run(["git", *options, *arguments], cwd=folder, check=True, capture_output=True)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, *names):
    write(folder, dict.fromkeys(names, "x"))
    git(folder, "init")
    git(folder, "add", "--force", *names)
    git(folder, "commit", "-m", "files")


def sent(folder):
    """The names of the files, less the ignore files, and those of empty folders with a slash."""
    pack(folder, packed := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
        names = [member.name + "/" * member.isdir() for member in archive]
    leaves = [
        name for name in names if not any(other != name and other.startswith(f"{name.rstrip('/')}/") for other in names)
    ]
    return sorted(name for name in leaves if not name.endswith(("ignore", ".gitmodules")))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    write(tmp_path, {"config": f"[core]\nexcludesFile = {tmp_path}/ignore\n", "ignore": "*.swp\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    top = tmp_path / "repo"
    commit(top, "app/train.py", "app/vocab.bin", "app/gone.py", "app/lib/kept.py", "README")
    write(top, {".gitignore": "*.bin\nlib/\ndata/\n", ".git/info/exclude": "private.env\nsecrets/\n"})
    untracked = "new é.py", "private.env", "secrets/key", "weights.bin", "a.swp", "lib/built.py", "data/set"
    write(top / "app", dict.fromkeys(untracked, "x"))
    (top / "app/gone.py").unlink()
    return top


APP = ["lib/kept.py", "new é.py", "train.py", "vocab.bin"]


def test_tracked_files_and_untracked_ones_that_git_does_not_ignore_are_sent(checkout, caplog):
    assert sent(checkout) == ["README", *(f"app/{name}" for name in APP)]
    assert sent(checkout / "app") == APP
    assert sorted(sizes_by_top_level_name(checkout / "app")) == ["lib", *APP[1:]]
    assert not caplog.records


def test_turnwellignore_and_detignore_leave_out_tracked_files_too(checkout):
    write(checkout, {".turnwellignore": "vocab.*\n", "app/.detignore": "lib/\n"})
    assert sent(checkout / "app") == ["new é.py", "train.py"]


def test_a_folder_that_is_brought_back_or_asked_for_still_keeps_its_private_files(checkout):
    write(checkout, {"app/.turnwellignore": "!data/\n!lib/\n!weights.bin\n", "app/data/private.env": "x"})
    assert sent(checkout / "app") == sorted([*APP, "data/set", "lib/built.py", "weights.bin"])
    assert sent(checkout / "app/data") == ["set"]


def test_empty_folders_are_sent_and_caches_only_if_they_are_tracked(checkout):
    commit(checkout, "app/__pycache__/tracked.pyc")
    write(checkout / "app", dict.fromkeys(["__pycache__/a.pyc", "env/pyvenv.cfg", "logs/a.bin"], ""))
    (checkout / "app/results").mkdir()
    assert sent(checkout / "app") == sorted([*APP, "__pycache__/tracked.pyc", "logs/", "results/"])


def test_a_submodule_and_a_checkout_inside_another_go_by_their_own_rules(checkout, tmp_path, monkeypatch, caplog):
    commit(tmp_path / "library", "table.bin")
    git(checkout, "submodule", "add", str(tmp_path / "library"), "app/module")
    write(checkout, {".git/modules/app/module/info/exclude": "notes\n", "app/module/notes": "", "app/module/b.bin": ""})
    commit(checkout / "app/clone", "c.bin")
    monkeypatch.setenv("GIT_INDEX_FILE", str(checkout / ".git/index"))  # as in a hook
    assert sent(checkout / "app") == sorted([*APP, "clone/c.bin", "module/b.bin", "module/table.bin"])
    git(checkout, "submodule", "deinit", "--force", "app/module")
    assert "module/" in sent(checkout / "app")
    assert "git submodule update --init" in caplog.text


def test_checkouts_inside_a_plain_folder_are_asked_too(checkout):
    assert [name for name in sent(checkout.parent) if "app" in name] == [f"repo/app/{name}" for name in APP]


def test_a_name_that_is_not_utf8_is_matched_with_gits_list(checkout):
    (checkout / "app" / os.fsdecode(b"caf\xe9")).touch()
    assert len(sent(checkout / "app")) == len(APP) + 1


def test_without_git_the_private_ignore_file_still_counts_and_a_warning_says_what_differs(
    checkout, monkeypatch, caplog
):
    monkeypatch.setenv("PATH", str(checkout))
    assert sent(checkout / "app") == ["a.swp", "new é.py", "train.py"]
    assert "git is not installed" in caplog.text


def test_a_hard_link_is_sent_as_a_file_of_its_own(tmp_path):
    (tmp_path / "a").write_text("content")
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    pack(tmp_path, packed := io.BytesIO())
    packed.seek(0)
    with tarfile.open(fileobj=packed) as archive:
        assert archive.getmember("b").isreg()
        assert archive.extractfile("b").read() == b"content"
