"""Writes a report's files, without deleting or overwriting any that another program or the user wrote."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from dac.files import compute_file_digest, get_backup_path, write_atomically


def replace_report_files(directory: Path, contents: dict[str, bytes], manifest_name: str) -> list[str]:
    """Write `contents` by file name, and delete the last report's other files. Returns a note for each backup.

    The file `manifest_name` holds the digest of each file that the last report wrote.
    """
    directory.mkdir(parents=True, exist_ok=True)
    previous_digests: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError):
        previous_digests = dict(json.loads((directory / manifest_name).read_bytes()))
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    notes = []
    for path in sorted(directory.iterdir()):
        if path.name not in contents and path.name not in previous_digests:
            continue
        is_ours = path.is_file() and compute_file_digest(path) in (
            previous_digests.get(path.name),
            digests.get(path.name),
        )
        if is_ours and path.name not in contents:
            path.unlink()
        elif not is_ours and path.name in contents:
            notes.append(
                f"Renamed {path}, which the last report did not write, to {path.rename(get_backup_path(path))}"
            )
    for name, content in contents.items():
        write_atomically(directory / name, content)
    write_atomically(directory / manifest_name, json.dumps(digests, indent=2).encode())
    return notes
