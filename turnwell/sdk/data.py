"""Data sources, and the files of volumes and buckets."""

from collections.abc import Iterator
from pathlib import Path

from turnwell.errors import Refusal, quoted
from turnwell.records import DataSource, File
from turnwell.sdk.resources import Owned
from turnwell.sdk.transfers import Place, download, fetch, files_in, reading, stream_of


class DataSources(Owned[DataSource]):
    def delete(self, key: str | DataSource, *, erase: bool = False) -> None:
        """Its data is kept, unless `erase` says otherwise."""
        self._portal.call("DELETE", self._path(key), erase=erase)

    def files(self, key: str | DataSource, folder: str = "") -> Iterator[File]:
        return self._each(File, self._path(key, "files"), path=folder)

    def upload(self, key: str | DataSource, file: Place, path: str = "", *, overwrite: bool = False) -> str:
        """A `path` that is empty or ends in / is the folder to put it in. Returns the whole path."""
        name = Path(file).name
        path += name if not path or path.endswith("/") else ""
        with reading(file) as content:
            stream = stream_of(self._portal, content, name)
            self._portal.call("PUT", self._path(key, "file"), stream, path=path, overwrite=overwrite)
        return path

    def upload_folder(
        self, key: str | DataSource, folder: Place, path: str = "", *, overwrite: bool = False
    ) -> list[str]:
        """Its files, one by one. `path` is read as by `upload`. Returns their whole paths."""
        path += Path(folder).resolve().name if not path or path.endswith("/") else ""
        return [
            self.upload(key, file, f"{path}/{file.relative_to(folder).as_posix()}", overwrite=overwrite)
            for file in files_in(folder)
        ]

    def read(self, key: str | DataSource, path: str) -> Iterator[bytes]:
        return fetch(self._portal, self._path(key, "file"), {"path": path}, path)

    def download(self, key: str | DataSource, path: str, target: Place = ".", *, overwrite: bool = False) -> Path:
        """`target` is a file, or the folder to put it in."""
        return download(self._portal, self._path(key, "file"), path, target, overwrite=overwrite)

    def download_folder(
        self, key: str | DataSource, path: str, into: Place = ".", *, overwrite: bool = False
    ) -> list[Path]:
        """Its files, one by one, to a folder of the same name in `into`. Returns them."""
        path = path.strip("/")
        here, arrived = Path(into, path.rpartition("/")[2]), []
        for each in self.files(key, path):
            inner = f"{path}/{each.name}".lstrip("/")
            if each.name == ".." or Path(each.name).name != each.name:  # a bucket's keys can be anything
                raise Refusal(f"{quoted(inner)} cannot be a name on this machine.")
            if each.kind == "folder":
                arrived += self.download_folder(key, inner, here, overwrite=overwrite)
            elif each.kind == "file":
                arrived.append(self.download(key, inner, f"{here}/", overwrite=overwrite))
        return arrived

    def make_folder(self, key: str | DataSource, path: str) -> None:
        self._portal.call("POST", self._path(key, "folder"), path=path)

    def rename(self, key: str | DataSource, path: str, to: str) -> None:
        self._portal.call("POST", self._path(key, "rename"), {"path": path, "to": to})

    def delete_file(self, key: str | DataSource, path: str, *, recursive: bool = False) -> None:
        self._portal.call("DELETE", self._path(key, "file"), path=path, recursive=recursive)
