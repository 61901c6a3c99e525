"""Opens the files of a data source."""

from tenants.specs.accounts import RunAsSpec
from workloads.models import DataSource
from workloads.storage.files.buckets import Bucket
from workloads.storage.files.protocol import FileStore
from workloads.storage.files.volumes import Volume


def open_store(source: DataSource, run_as: RunAsSpec) -> FileStore:
    return Volume(source, run_as) if source.is_claim else Bucket(source)
