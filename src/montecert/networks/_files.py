"""Read a file of limited size."""

from pathlib import Path

from montecert.errors import InputError


def read_limited(path: Path, most_megabytes: int) -> bytes:
    """The file's bytes. No more than the limit is ever read, so a pipe without an end is refused too."""
    most = most_megabytes * 10**6
    try:
        with path.open("rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    if len(content) > most:
        raise InputError(f"{str(path)!r} is larger than the limit of {most_megabytes} MB.")
    if not content:
        raise InputError(f"{str(path)!r} is empty.")
    if content.startswith(b"\x1f\x8b"):
        raise InputError(f"{str(path)!r} is compressed. Unpack it with gunzip first.")
    return content
