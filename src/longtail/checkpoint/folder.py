"""A checkpoint's folder: its manifest, its lock, and the order of writes that survives a crash."""

import contextlib
import itertools
import json
import os
import platform
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from longtail.errors import CheckpointError

VERSION = 3
MANIFEST = "longtail-manifest.json"
LOCK = "longtail.lock"
_PARTIAL = "longtail-partial{}.tmp"
_DATA_FILE = re.compile(r"longtail-[0-9a-f]{32}\.arrow")

Manifest = dict[str, Any]
Link = dict[str, Any]  # An entry of its "chain".


def is_published(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def version_of(folder: Path) -> str | None:
    """Tells one published checkpoint from another, even a damaged one."""
    return xxhash.xxh3_128_hexdigest((folder / MANIFEST).read_bytes()) if is_published(folder) else None


@contextlib.contextmanager
def writing(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Create the folder, and keep other writers out of it. A thread may enter twice."""
    import filelock  # It loads asyncio, which readers can do without.

    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.resolve() / LOCK, is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise CheckpointError(f"{folder}: another process is writing there. Wait for it to end.") from None
    try:
        yield
    finally:
        lock.release()


def check_shared(folder: Path) -> None:
    """For a shard, while its owner is ``writing``."""
    if not (folder / LOCK).exists():
        raise not_shared(folder)


def not_shared(folder: Path) -> CheckpointError:
    return CheckpointError(
        f"{folder} is not there on {platform.node()}. Shards save and load by themselves, "
        "so name a folder that all machines share under the same path."
    )


class _Summing:
    """A file that keeps the checksum of what is written to it."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.checksum = file, xxhash.xxh3_128()

    def write(self, data: bytes) -> int:
        self.checksum.update(data)
        return self.file.write(data)


def write_file(folder: Path, fill: Callable[[Any], object], name: str | None = None) -> str:
    """Write a file whole or not at all, by default under the name of its checksum, and return the name."""
    partial = folder / _PARTIAL.format(secrets.token_hex(8))  # Shards write side by side.
    with partial.open("wb") as file:
        summing = _Summing(file)
        fill(summing)
        file.flush()
        os.fsync(file.fileno())
    name = name or _name_for(summing.checksum)
    partial.replace(folder / name)
    _sync(folder)
    return name


def sealed(manifest: Manifest) -> tuple[str, bytes]:
    """The version that a manifest will have, and its file's content."""
    body = {"format": "longtail", "version": VERSION, **manifest}
    text = json.dumps({**body, "checksum": _checksum(body)}, allow_nan=False).encode()
    return xxhash.xxh3_128_hexdigest(text), text


def publish(folder: Path, text: bytes) -> None:
    """Switch to a manifest whose files are already on disk."""
    write_file(folder, lambda file: file.write(text), MANIFEST)


def sweep(folder: Path) -> None:
    """Delete our own files that the manifest does not name. With a damaged manifest, delete no data."""
    for path in folder.glob(_PARTIAL.format("*")):
        path.unlink(missing_ok=True)
    with contextlib.suppress(CheckpointError):
        needed = read_manifest(folder)["files"] if is_published(folder) else ()
        for path in _data_files(folder):
            if path.name not in needed:
                with contextlib.suppress(PermissionError):  # Windows, while a reader has it open.
                    path.unlink()


def delete(folder: Path) -> None:
    """Delete a checkpoint, and its folder if nothing else is in it."""
    (folder / MANIFEST).unlink(missing_ok=True)
    sweep(folder)
    tidy(folder)


def tidy(folder: Path) -> None:
    """Delete a folder that holds nothing but its lock."""
    with contextlib.suppress(OSError):
        if all(path.name == LOCK for path in folder.iterdir()):
            (folder / LOCK).unlink(missing_ok=True)
            folder.rmdir()


def read_manifest(folder: Path) -> Manifest:
    """In today's format, and with its ``version_of`` under the key "id"."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(text := path.read_bytes())
        checksum, version = manifest.pop("checksum"), int(manifest["version"])
    except (FileNotFoundError, NotADirectoryError):
        raise CheckpointError(f"{folder}: no saved model or table here ({MANIFEST} is missing).") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise CheckpointError(f"{path} is damaged: it is not a manifest.") from None
    if version > VERSION:
        raise CheckpointError(
            f"{path} has format version {version}; this release reads {VERSION}. Upgrade it."
        )
    if checksum != _checksum(manifest):
        raise CheckpointError(f"{path} is damaged: its checksum does not match.")
    if version == 1:  # It has a base alone, and in that only rows.
        rows = {table["name"]: {"rows": [table["file"], table["size"]]} for table in manifest["tables"]}
        manifest["chain"] = [{"parent": None, "sections": rows}]
    return manifest | {"id": xxhash.xxh3_128_hexdigest(text)}


@contextlib.contextmanager
def reading(
    folder: Path, needed: Callable[[Manifest], Iterable[str]]
) -> Iterator[tuple[Manifest, dict[str, BinaryIO]]]:
    """The manifest and some of its files, open and verified. A writer may publish meanwhile."""
    while True:
        manifest = read_manifest(folder)
        with contextlib.ExitStack() as stack:
            try:
                paths = [folder / Path(name).name for name in dict.fromkeys(needed(manifest))]
                files: dict[str, BinaryIO] = {
                    path.name: stack.enter_context(path.open("rb")) for path in paths
                }
            except FileNotFoundError as error:
                if read_manifest(folder) != manifest:
                    continue
                missing = _described(Path(error.filename), manifest)
                raise CheckpointError(f"{missing} is missing from the checkpoint.") from None
            for name, file in files.items():
                _verify(folder / name, file, manifest)
            yield manifest, files
            return


def _verify(path: Path, file: BinaryIO, manifest: Manifest) -> None:
    checksum, size = xxhash.xxh3_128(), manifest["files"][path.name]
    while block := file.read(1 << 20):
        checksum.update(block)
    if (found := _name_for(checksum)) == path.name:
        return
    if found in manifest["files"]:
        cause = f"it repeats {_described(Path(found), manifest)}"
    elif file.tell() < size:
        cause = f"it has {file.tell()} bytes instead of {size}, so it is cut off or from another checkpoint"
    else:
        cause = "its checksum does not match, so it is altered or from another checkpoint"
    raise CheckpointError(f"{_described(path, manifest)} is damaged: {cause}.")


def _described(path: Path, manifest: Manifest) -> str:
    _, *deltas = saves_in(manifest)
    for number, links in enumerate(deltas, 1):
        if path.name in files_of(links):
            return f"{path} (delta {number} of {len(deltas)})"
    return str(path)


def saves_in(manifest: Manifest) -> list[list[Link]]:
    """The links of the base, and then of each delta."""
    return [list(links) for _, links in itertools.groupby(manifest["chain"], lambda link: link["parent"])]


def files_of(links: list[Link]) -> list[str]:
    return [file for link in links for own in link["sections"].values() for file, _ in own.values()]


def _name_for(checksum: xxhash.xxh3_128) -> str:
    return f"longtail-{checksum.hexdigest()}.arrow"


def _checksum(body: Manifest) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(body, sort_keys=True).encode())


def _data_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("longtail-*.arrow") if _DATA_FILE.fullmatch(path.name)]


def _sync(folder: Path) -> None:
    """Make a rename survive a power cut. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
