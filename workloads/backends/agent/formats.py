"""Checks that show a file to be truncated. They read only its headers, and pass any format that they do not know."""

import json
import os
import pickle
import zipfile
from contextlib import suppress
from typing import IO, Any

from workloads.backends.agent.file_names import holds_weights

_MAX_HEADER_BYTES = 32 * 2**20
_PICKLE_SIGNATURES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_TORCH_BOILERPLATE = {"version", "byteorder", ".data/serialization_id"}


def is_truncated(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(8)
        if not size:
            return holds_weights(path)
        if start.startswith(b"PK\x03\x04"):
            return _is_truncated_zip(file)
        if path.endswith(".safetensors"):
            return _is_truncated_safetensors(file, header_size=int.from_bytes(start, "little"), size=size)
        if path.endswith((".pkl", ".pickle")) and start.startswith(_PICKLE_SIGNATURES):
            file.seek(-1, os.SEEK_END)
            return file.read(1) != pickle.STOP
    return False


def is_truncated_json(path: str) -> bool:
    """Only the first value is read, so that a file of JSON lines passes."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_HEADER_BYTES).lstrip()
        if len(text) < _MAX_HEADER_BYTES // 2 and text[:1] in ("", "{", "["):
            json.JSONDecoder().raw_decode(text)
    except ValueError:
        return True
    except (OSError, RecursionError):
        pass
    return False


def _is_truncated_safetensors(file: IO[bytes], *, header_size: int, size: int) -> bool:
    data_start = 8 + header_size
    if data_start > size:
        return True
    try:
        tensors = json.loads(file.read(min(header_size, _MAX_HEADER_BYTES)))
        ends = [tensor["data_offsets"][1] for name, tensor in tensors.items() if name != "__metadata__"]
        return data_start + max(ends, default=0) > size
    except (ValueError, LookupError, TypeError, AttributeError):
        return header_size <= _MAX_HEADER_BYTES


def _is_truncated_zip(file: IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return _lacks_tensors(archive)
    except (zipfile.BadZipFile, ValueError):
        return True


def _lacks_tensors(archive: zipfile.ZipFile) -> bool:
    """When an exception interrupts `torch.save`, it still ends the zip properly, without what it had yet to write."""
    names = set(archive.namelist())
    if names and {name.partition("/")[2] for name in names} <= _TORCH_BOILERPLATE:
        return True
    index_name = next((name for name in names if name.endswith("/data.pkl") and name.count("/") == 1), None)
    if not index_name or archive.getinfo(index_name).file_size > _MAX_HEADER_BYTES:
        return False
    with archive.open(index_name) as index:
        reader = _StorageKeyReader(index)
        with suppress(Exception):  # the keys that were read before an error still count
            reader.load()
    top_folder = index_name.partition("/")[0]
    return any(f"{top_folder}/data/{key}" not in names for key in reader.keys)


class _Placeholder:
    """Stands for every class and function that a pickle names, so that reading the pickle runs none of them."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = __init__


class _StorageKeyReader(pickle.Unpickler):
    """Collects the keys of the tensor storages that PyTorch's pickle refers to. Each is a file in the same zip."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.keys: set[str] = set()

    def find_class(self, module: str, name: str) -> type[_Placeholder]:
        return _Placeholder

    def persistent_load(self, identifier: Any) -> None:
        if identifier[0] == "storage":
            self.keys.add(identifier[2])
