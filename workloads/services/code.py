"""Code that is sent for a workload, so that a change needs no new image."""

import gzip
import hashlib
import shutil
from datetime import timedelta
from tempfile import TemporaryFile
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.utils import timezone

from core.db import locks
from core.db.backup_lock import may_erase
from core.http.uploads import Upload
from core.storage.errors import translate_storage_errors
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services import audit
from turnwell.errors import TooLarge, TooMany
from turnwell.quantities import format_file_size
from workloads.models import CodeArchive, CodeIndex
from workloads.models.code import hash_of_path
from workloads.selectors.storage_limits import limits_over, require_not_full
from workloads.services.workload_builder import WorkloadBuilder
from workloads.storage.code_archives import repack, sole_folder

UNUSED_KEPT_FOR = timedelta(days=1)
MAX_UNUSED = 200  # archives of one sender
_RETRY_AFTER_SECONDS = 3600


def receive_code(principal: Principal, project_name: str, upload: Upload, *, unwrap: bool = False) -> CodeArchive:
    project = project_for_code(principal, project_name, upload.size)
    require_not_full(principal, limits_over(project), "new work or its code")
    with translate_storage_errors("The code"), TemporaryFile() as received:
        shutil.copyfileobj(upload, received)
        return store_code(principal, project, received, unwrap=unwrap)


def project_for_code(principal: Principal, project_name: str, size: int) -> Scope:
    """The project, if the principal may send it an archive of this size."""
    project = WorkloadBuilder(principal).for_project(project_name).project
    limit = settings.MAX_CODE_SIZE
    if size > limit:
        sizes = f"The code is {format_file_size(size)} when packed, and the limit is {format_file_size(limit)}."
        raise TooLarge(f"{sizes} Name large files in .turnwellignore, and keep data in a volume.")
    return project


def store_code(principal: Principal, project: Scope, received: IO[bytes], *, unwrap: bool) -> CodeArchive:
    """Stores an uploaded archive as a gzipped tar, unless the project has the same code already.

    With `unwrap`, a folder that holds all of the archive becomes the working folder.
    """
    limit = settings.MAX_CODE_SIZE
    assert principal.account
    with translate_storage_errors("The code"), TemporaryFile() as packed:
        folder = sole_folder(received, limit) if unwrap else ""
        path_hashes = bytearray()
        files = repack(received, packed, limit, bool(folder), lambda path: path_hashes.extend(hash_of_path(path)))
        code = CodeArchive(project=project, sender=principal.account, size=packed.tell(), files=files)
        code.digest = _digest_of(packed)
        earlier = _renew_identical(code)
        if earlier:
            code = earlier
        elif CodeArchive.objects.filter(sender=principal.account, workloads=None).count() >= MAX_UNUSED:
            detail = f"You have sent {MAX_UNUSED} archives that no workload uses. They expire after a day."
            raise TooMany(detail, _RETRY_AFTER_SECONDS)
        if not (earlier and default_storage.exists(code.file)):
            default_storage.save(code.file, File(packed))
    with transaction.atomic():
        if not earlier:
            code.save()
        CodeIndex.objects.bulk_create([CodeIndex(code=code, path_hashes=bytes(path_hashes))], ignore_conflicts=True)
        audit.record(principal, "code.send", code.key, project, new={"files": files, "size": code.size})
    code.unwrapped_folder = folder
    return code


def _digest_of(packed: IO[bytes]) -> str:
    """Hashes the tar, which has no times or owners. The gzip around it holds the time at which it was made."""
    packed.seek(0)
    with gzip.GzipFile(fileobj=packed, mode="rb") as tar:
        return hashlib.file_digest(tar, "sha256").hexdigest()


@transaction.atomic
def _renew_identical(code: CodeArchive) -> CodeArchive | None:
    """An archive of the same code that was sent before, which is now kept for another day.

    Only the project's own archives count, so that nobody can find out what another team has sent.
    """
    locks.lock(locks.SITE, shared=True)  # so that `delete_unused_code` either sees the new time or has finished
    earlier = CodeArchive.objects.filter(project=code.project, digest=code.digest).order_by("pk").first()
    if earlier:
        earlier.created_at = timezone.now()
        earlier.save(update_fields=["created_at"])
    return earlier


def delete_unused_code() -> None:
    """Deletes the archives that no row of any app refers to, a day after they were last sent."""
    unreferenced = {relation.name: None for relation in CodeArchive._meta.related_objects}
    unused = CodeArchive.objects.filter(**unreferenced, created_at__lt=timezone.now() - UNUSED_KEPT_FOR)
    if not unused.exists():
        return
    try:
        default_storage.exists("code/any")
    except OSError:
        return  # the storage is away, and files whose rows were deleted now would stay for ever
    with transaction.atomic():
        locks.lock(locks.SITE)  # so that no submission takes one up meanwhile
        expired = list(unused)
        CodeArchive.objects.filter(pk__in=[code.pk for code in expired]).delete()
    if not may_erase():  # a backup has begun meanwhile, and may have seen the rows
        CodeArchive.objects.bulk_create(expired, batch_size=200)
        return
    for code in expired:
        default_storage.delete(code.file)
