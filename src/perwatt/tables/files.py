"""Opening a file that may be compressed, and may be text or Parquet."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from perwatt.errors import InputError
from perwatt.tables.workbook import sheet_as_csv

FilePath = str | os.PathLike[str]

BLOCK_CHARS = 1 << 24
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


class Source:
    """An open file, decompressed. It is read once from front to back, so a pipe will do."""

    def __init__(self, name: str, stream: Any) -> None:
        self.name = name
        self.parquet: Any = None
        self.head = ""  # the first block of text
        if stream.peek(4).startswith(b"PAR1"):
            plain = isinstance(stream.raw, io.FileIO) and stream.seekable()
            self.parquet = pa.parquet.ParquetFile(stream if plain else io.BytesIO(stream.read()))
            return
        self._text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
        self.head = self._block()
        if not self.head or self.head.isspace():
            raise InputError(f"{name} is empty. Export it again.")
        if "\0" in self.head[:16]:
            raise InputError(f"{name} is not UTF-8 text or Parquet. Save it as CSV in UTF-8.")

    @property
    def is_json(self) -> bool:
        """Whether an object opens in the first lines, perhaps below a warning or a comment."""
        return bool(re.match(r'(.*\n){0,3}?\s*(\[\s*)?\{\s*["}]', self.head[:10_000]))

    def blocks(self) -> Iterator[str]:
        """All the text, in blocks of whole lines."""
        return chain([self.head], iter(self._block, ""))

    def _block(self) -> str:
        return self._text.read(BLOCK_CHARS) + self._text.readline()


@contextmanager
def open_source(path: FilePath) -> Iterator[Source]:
    """Open a file, plain or compressed, whatever its name ends in."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        try:
            yield Source(str(path), stack.enter_context(_decompressed(file, str(path))))
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def _decompressed(file: io.BufferedReader, name: str) -> Any:
    magic = file.peek(10)
    stream: Any
    if magic.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file)
    elif re.match(rb"BZh\d1AY&SY", magic):
        stream = bz2.BZ2File(file)
    elif magic.startswith(b"\xfd7zXZ"):
        stream = lzma.LZMAFile(file)  # noqa: SIM115
    elif magic.startswith(b"\x28\xb5\x2f\xfd"):
        stream = pa.CompressedInputStream(file, "zstd")
    elif magic.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(file)
        inside = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if {"[Content_Types].xml", "mimetype"} & set(inside):
            stream = io.BytesIO(sheet_as_csv(file, name).encode())
        elif len(inside) != 1 or archive.getinfo(inside[0]).flag_bits & 1:
            raise InputError(f"{name} holds several files, or is encrypted. Unpack it first.")
        else:
            stream = archive.open(inside[0])
    else:
        return file
    return io.BufferedReader(stream)
