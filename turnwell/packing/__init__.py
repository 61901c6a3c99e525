"""Packs a folder into the archive that is sent as a workload's code.

Start at `archive.py`. `code_files.py` chooses the files, and `checkouts.py` asks Git. This package may import only the
shared modules of `turnwell`.
"""

from turnwell.packing.archive import pack, sizes_by_top_level_name

__all__ = ["pack", "sizes_by_top_level_name"]
