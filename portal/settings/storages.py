"""Builds Django's STORAGES setting, which says where saved logs and code go."""

from pathlib import Path
from typing import Any


def storages_setting(data_dir: Path, bucket: dict[str, str] | None = None) -> dict[str, Any]:
    folder = {"location": data_dir / "files", "allow_overwrite": True, "file_permissions_mode": 0o600}
    folder_storage = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": folder}
    bucket_storage = {
        "BACKEND": "workloads.storage.portal_bucket.BucketStorage",
        "OPTIONS": {"where": bucket, "folder": folder},
    }
    return {
        "default": bucket_storage if bucket else folder_storage,
        "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    }
