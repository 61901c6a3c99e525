"""Applies and checks named site files through the API."""


def request_for(files, **options):
    return {"files": [{"path": path, "content": content} for path, content in files.items()], **options}


def apply_files(caller, files, *, status=200, dry_run=False, **options):
    path = "site/files/?dry_run=true" if dry_run else "site/files/"
    return caller.expect(status, "POST", path, request_for(files, **options))


def prune(caller, files, **options):
    return apply_files(caller, files, prune=True, **options)


def check(caller, files, *, status=200, **options):
    return caller.expect(status, "POST", "site/check/", request_for(files, **options))


def differences(caller, files, **options):
    return {(found["target"], found["field"]) for found in check(caller, files, **options)["differences"]}
