"""Resumable uploads of code and files. The row says how much has arrived, so any web process can take the next part.

A file's parts go straight on to its data source, as a hidden file or a multipart upload, and the last puts it in place.
Only what is too little for a bucket's part waits in the portal's own storage. Code waits there until it is whole.
"""

import logging
import shutil
from contextlib import suppress
from datetime import timedelta
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO

from django.core.files.storage import default_storage
from django.db.models import QuerySet
from django.utils import timezone

from core.db.locks import exclusive
from core.http.uploads import Upload
from core.storage.errors import translate_storage_errors
from core.tasks.enqueueing import ERASE_UPLOAD, enqueue
from tenants.auth.principal import Principal
from tenants.services.ownership import run_as_within
from tenants.specs.accounts import RunAsSpec
from turnwell.errors import Conflict, Invalid, NotFound, Refusal, TooLarge
from turnwell.quantities import format_file_size
from turnwell.upload_protocol import MAX_PART_BYTES, MIN_PART_BYTES, OFFSET_HEADER
from workloads.models import DataSource, ResumableUpload
from workloads.selectors.storage_limits import limits_over, require_not_full
from workloads.services import code, files
from workloads.specs.uploads import CodeUploadSpec, FileUploadSpec
from workloads.storage.files.protocol import FileStore, PartialFile
from workloads.storage.files.sources import open_store
from workloads.storage.upload_buffer import UploadBuffer

KEPT_FOR = timedelta(days=1)  # after the last part
MAX_UNFINISHED = 100  # uploads of one sender
_ERASING_TRIED_FOR = timedelta(days=7)  # while a store does not answer
_ERASED_AT_ONCE = 500

logger = logging.getLogger(__name__)


class PartBrokeOff(Refusal):
    status = 408


def begin_code_upload(principal: Principal, spec: CodeUploadSpec, *, unwrap: bool = False) -> ResumableUpload:
    project = code.project_for_code(principal, spec.project, spec.size)
    require_not_full(principal, limits_over(project), "new work or its code")
    _require_room(principal)
    return ResumableUpload.objects.create(sender=principal.account, project=project, unwrap=unwrap, size=spec.size)


def begin_file_upload(principal: Principal, source: DataSource, spec: FileUploadSpec) -> ResumableUpload:
    store = files.open_for_upload(principal, source, spec.path, spec.size, overwrite=spec.overwrite)
    files.require_room_for_upload(principal, source)
    _require_room(principal)
    return ResumableUpload.objects.create(
        sender=principal.account,
        source=source,
        path=spec.path,
        overwrite=spec.overwrite,
        run_as=run_as_within(principal, source.scope).model_dump(exclude_defaults=True),
        size=spec.size,
        partial_id=store.begin_partial(spec.path, overwrite=spec.overwrite),
    )


def fetch_upload(principal: Principal, key: str) -> ResumableUpload:
    """Only its sender finds an upload."""
    upload = _uploads_of(principal).filter(key=key).first() if key.isalnum() else None
    if not upload:
        raise NotFound("You have no such upload. One that gets no part for a day is erased, so send the file again.")
    return upload


def receive_part(principal: Principal, key: str, offset_header: str, part: Upload) -> ResumableUpload:
    """A part counts whole or not at all. If completing the upload fails, an empty part at its end tries that again."""
    offset = _check_part(fetch_upload(principal, key), offset_header, part.size)
    with translate_storage_errors("A part of the upload"), TemporaryFile() as content:
        try:
            content.writelines(part.pieces())
        except Invalid:
            raise PartBrokeOff("The part broke off. Send it again.") from None
        # A sender who has lost the connection may send the part again while another process is still storing it.
        with exclusive(_lock_name(key)):
            upload = fetch_upload(principal, key)
            if offset != upload.offset:
                raise Conflict(f"The upload has {upload.offset} bytes so far. Go on from that {OFFSET_HEADER}.")
            if upload.result is not None:
                return upload
            if upload.path:
                _receive_file_part(principal, upload, content, part.size)
            else:
                _receive_code_part(principal, upload, content, part.size)
    return upload


def cancel_upload(principal: Principal, key: str) -> None:
    """A worker erases the parts, since that can take a volume's pod to start. A finished upload's file stays."""
    upload = fetch_upload(principal, key)
    ResumableUpload.objects.filter(pk=upload.pk).update(sender=None)
    enqueue(ERASE_UPLOAD, upload.pk)


def enqueue_abandoned_uploads() -> None:
    for upload_id in _abandoned().order_by("-changed_at").values_list("pk", flat=True)[:_ERASED_AT_ONCE]:
        enqueue(ERASE_UPLOAD, upload_id)


def erase_upload(upload_id: int) -> None:
    """Erases an abandoned upload's parts, and then its row. While a store fails, the row stays for another try."""
    abandoned = _abandoned().filter(pk=upload_id)
    key = abandoned.values_list("key", flat=True).first()
    if not key:
        return
    with exclusive(_lock_name(key), wait=False) as is_held:
        upload = abandoned.first() if is_held else None
        if not upload:
            return
        try:
            _erase_parts(upload)
        except (Refusal, OSError) as error:
            logger.warning("The parts of upload %s could not be erased: %s", upload.key, error)
            if timezone.now() - upload.changed_at < _ERASING_TRIED_FOR:
                return
        upload.delete()


def _check_part(upload: ResumableUpload, offset_header: str, size: int) -> int:
    """Returns the part's offset."""
    if not (offset_header.isascii() and offset_header.isdecimal() and len(offset_header) < 19):
        raise Invalid.at("", f"Say in the header {OFFSET_HEADER} how many bytes come before this part.")
    offset = int(offset_header)
    if size > MAX_PART_BYTES:
        raise TooLarge(f"A part can be {format_file_size(MAX_PART_BYTES)} at most.")
    if offset + size > upload.size:
        raise Invalid.at("", f"This part would end after the upload's size, which is {upload.size} bytes.")
    if size < MIN_PART_BYTES and offset + size < upload.size:
        raise Invalid.at("", f"Every part but the last must have at least {format_file_size(MIN_PART_BYTES)}.")
    return offset


def _receive_code_part(principal: Principal, upload: ResumableUpload, content: IO[bytes], size: int) -> None:
    if not upload.project:
        raise Conflict("The project of this upload has been deleted.")
    project = code.project_for_code(principal, upload.project.name, upload.size)
    _buffer_part(upload, content, size)
    if upload.offset < upload.size:
        return
    with TemporaryFile() as archive:
        UploadBuffer(upload).copy_to(archive)
        stored = code.store_code(principal, project, archive, unwrap=upload.unwrap)
    result = {"id": stored.key, "files": stored.files, "size": stored.size, "folder": stored.unwrapped_folder}
    _save_result(upload, {"code": result})


def _receive_file_part(principal: Principal, upload: ResumableUpload, content: IO[bytes], size: int) -> None:
    """The sender's rights are checked for each part, since an upload can take hours."""
    source = upload.source
    if not source or source.state == DataSource.State.REMOVING:
        raise Conflict("The data source of this upload has been deleted.")
    is_last = upload.offset + size == upload.size
    store = files.open_for_upload(principal, source, upload.path, upload.size, overwrite=upload.overwrite and is_last)
    part_size = store.partial_part_size(upload.size)
    if not is_last and UploadBuffer(upload).size + size < part_size:
        _buffer_part(upload, content, size)
    elif size:
        _pass_on(upload, store, content, size, part_size or size)
    if is_last:
        store.finish_partial(_partial_file(upload), overwrite=upload.overwrite)
        files.record_upload(principal, source, upload.path, upload.size)
        _save_result(upload, {})


def _buffer_part(upload: ResumableUpload, content: IO[bytes], size: int) -> None:
    if size:
        UploadBuffer(upload).save_part(upload.offset, content)
        upload.buffered_sizes.append(size)
        _save_progress(upload, size)


def _pass_on(upload: ResumableUpload, store: FileStore, content: IO[bytes], size: int, part_size: int) -> None:
    """Sends the buffered parts and the new one to the store, in parts of just `part_size`, as some buckets demand."""
    buffer = UploadBuffer(upload)
    used_names = buffer.part_names()
    offset = upload.offset - buffer.size
    end = upload.offset + size
    with TemporaryFile() as pending:
        buffer.copy_to(pending)
        content.seek(0)
        shutil.copyfileobj(content, pending)
        pending.seek(0)
        data = pending.read(part_size)
        while data and (len(data) == part_size or end == upload.size):
            etag = store.append_to_partial(_partial_file(upload), offset, data)
            if etag:
                upload.etags.append(etag)
            offset += len(data)
            data = pending.read(part_size)
    if data:
        buffer.save_part(offset, BytesIO(data))
    upload.buffered_sizes = [len(data)] if data else []
    _save_progress(upload, size)
    with suppress(OSError):  # whatever is left goes at the end
        for name in used_names:
            default_storage.delete(name)


def _partial_file(upload: ResumableUpload) -> PartialFile:
    return PartialFile(upload.path, upload.partial_id, upload.size, tuple(upload.etags))


def _save_progress(upload: ResumableUpload, received_bytes: int) -> None:
    upload.offset += received_bytes
    upload.changed_at = timezone.now()
    upload.save(update_fields=["offset", "buffered_sizes", "etags", "changed_at"])


def _save_result(upload: ResumableUpload, result: dict[str, object]) -> None:
    upload.result = result
    upload.save(update_fields=["result"])
    with suppress(OSError):  # `erase_upload` tries again
        UploadBuffer(upload).erase()


def _erase_parts(upload: ResumableUpload) -> None:
    UploadBuffer(upload).erase()
    source = upload.source
    if source and source.state != DataSource.State.REMOVING and upload.result is None:
        open_store(source, RunAsSpec.parse(upload.run_as)).discard_partial(_partial_file(upload))


def _require_room(principal: Principal) -> None:
    if _uploads_of(principal).filter(result__isnull=True).count() >= MAX_UNFINISHED:
        raise Conflict(f"You have {MAX_UNFINISHED} unfinished uploads. Each is erased a day after its last part.")


def _uploads_of(principal: Principal) -> QuerySet[ResumableUpload]:
    assert principal.account
    return ResumableUpload.objects.filter(sender=principal.account, changed_at__gt=timezone.now() - KEPT_FOR)


def _abandoned() -> QuerySet[ResumableUpload]:
    expired = ResumableUpload.objects.filter(changed_at__lte=timezone.now() - KEPT_FOR)
    return expired | ResumableUpload.objects.filter(sender=None)


def _lock_name(key: str) -> str:
    return f"upload:{key}"
