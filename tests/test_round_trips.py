"""Random tables in every dialect and compression read back exactly, or are refused if cut."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import struct
import subprocess
import sys
import zlib

import numpy as np
import pyarrow as pa
import pytest

from pi0jax._files import text
from pi0jax._files.compression import compressing
from pi0jax._files.problem import FileProblem
from pi0jax._files.request import Request
from pi0jax._files.sources import Source
from pi0jax._files.study import Study
from tests.helpers import ROOT

SKIPPED_ZSTD_FRAME = b"\x50\x2a\x4d\x18\x04\0\0\0note"


def bgzip_block(data):
    body = zlib.compress(data, wbits=-15) + struct.pack("<II", zlib.crc32(data), len(data))
    return (
        b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(body) + 17) + body
    )


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


# How a piece is packed, and what ends the file.
PACKERS = {
    "plain": (bytes, b""),
    "gzip": (gzip.compress, b""),
    "bgzip": (bgzip_block, bgzip_block(b"")),
    "bzip2": (lambda data: bz2.compress(data, 1 + len(data) % 9), b""),
    "xz": (lambda data: lzma.compress(data, preset=0), b""),
    "zstd": (zstd, b""),
}


def read(path, content):
    path.write_bytes(content)
    study = Study("f", [Source(str(path))], Request(by=("set",)))
    parts = list(study.parts())
    labels = np.array(study.groups.texts())[np.concatenate([part.groups for part in parts])]
    p = np.concatenate([part.columns[0].values for part in parts])
    return [(label, repr(value)) for label, value in zip(labels.tolist(), p.tolist(), strict=True)]


def random_table(rng):
    """The lines, the rows that they hold, and the separator."""

    def pick(*options):
        return options[rng.integers(len(options))]

    separator, line_end = pick(",", ";", "\t", "|", " "), pick("\n", "\r\n", "\r")
    quoting, mark = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), pick(".", ",")
    missing = pick("NA", "nan", ".", "NA" if separator == " " else "")
    names = rng.permutation(["set", "pvalue", "stat", "note"]).tolist()
    lines, rows = [], []

    def add(cells):
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(cells)
        lines.append((line.getvalue()[:-2].replace("\n", line_end) + line_end).encode())

    add(names)
    for _ in range(rng.integers(3, 60)):
        p = pick(np.nan, 0.0, 1.0, *(rng.random(6) ** rng.integers(1, 30, 6)).tolist())
        cells = {
            "set": pick("a", "é", "x y", "u,v;w", 'say "hi"'),
            "pvalue": missing if np.isnan(p) else repr(p).replace(".", mark),
            "stat": f"{rng.normal():.3f}".replace(".", mark),
            "note": pick("none at all", "a|b|c", "two\nlines", "a, b; c\nd", "ok"),
        }
        add([cells[name] for name in names])
        rows.append((cells["set"], repr(p)))
    lines[0] = pick(b"", b"\xef\xbb\xbf", f"# made by a test{line_end}".encode()) + lines[0]
    return lines, rows, separator


def cut_can_be_seen(line, separator):
    """Whether this start of a row lacks a cell, or the end of a quotation."""
    cells = next(csv.reader(io.StringIO(line.decode(errors="replace"), None), delimiter=separator))
    return line.count(b'"') % 2 == 1 or len(cells) < 4


@pytest.mark.parametrize("packer", PACKERS)
def test_whole_files_read_back_exactly(tmp_path, monkeypatch, packer):
    rng, (pack, ending) = np.random.default_rng(list(PACKERS).index(packer)), PACKERS[packer]
    for _ in range(40):
        lines, rows, _ = random_table(rng)
        content = b"".join(lines)
        content = (
            content.rstrip(b"\r\n") if rng.random() < 0.2 and rows[-1][1] != "nan" else content
        )
        cuts = [0, *sorted(rng.integers(0, len(content), 2)), len(content)]
        packed = b"".join(pack(content[a:b]) for a, b in itertools.pairwise(cuts)) + ending
        monkeypatch.setattr(text, "CHUNK_BYTES", int(rng.choice([300, 2**16])))
        assert read(tmp_path / "f", packed) == rows, content


def test_cut_text_is_refused_wherever_the_cut_can_be_seen(tmp_path):
    rng, seen = np.random.default_rng(10), 0
    for _ in range(300):
        lines, rows, separator = random_table(rng)
        whole = int(rng.integers(2, len(lines)))
        last = lines[whole][: rng.integers(1, len(lines[whole].rstrip(b"\r\n")))]
        content = b"".join(lines[:whole]) + last
        try:
            found = read(tmp_path / "f", content)
        except FileProblem:
            seen += 1
        else:
            assert not cut_can_be_seen(last, separator), content
            assert (found[:-1], len(found)) == (rows[: whole - 1], whole), content
    assert seen > 200


@pytest.mark.parametrize("packer", [name for name in PACKERS if name != "plain"])
def test_cut_or_damaged_compression_is_refused(tmp_path, packer):
    rng, (pack, ending) = np.random.default_rng(11), PACKERS[packer]
    lines, rows, _ = random_table(rng)
    first, second = pack(b"".join(lines[:3])), pack(b"".join(lines[3:]))
    packed = first + second + ending
    # Only bgzip marks its end, so only there does a cut between two streams show.
    near_ends = [len(first) + 1, len(first) + 5, len(packed) - 1]
    between = [len(first), len(first + second)] if ending else []
    for cut in {*rng.integers(18, len(packed), 30).tolist(), *near_ends} - {len(first)} | {
        *between
    }:
        with pytest.raises(FileProblem, match="damaged or cut short"):
            read(tmp_path / "f", packed[:cut])
    for spoilt in (b"??" + second[2:], second + b"stray bytes after the stream"):
        with pytest.raises(FileProblem, match="damaged or cut short"):
            read(tmp_path / "f", first + spoilt + ending)
    between = SKIPPED_ZSTD_FRAME if packer == "zstd" else bytes(8)
    start = between if packer == "zstd" else b""
    assert read(tmp_path / "f", start + first + between + second + ending) == rows


@pytest.mark.parametrize(
    ("compression", "unpack"),
    [
        ("gzip", gzip.decompress),
        ("bgzip", gzip.decompress),
        ("bzip2", bz2.decompress),
        ("xz", lzma.decompress),
        ("zstd", lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read()),
    ],
)
def test_what_is_written_can_be_unpacked(rng, compression, unpack):
    data, stream = rng.bytes(140_000), io.BytesIO()
    with compressing(stream, compression) as packed:
        packed.write(data)
    written = stream.getvalue()
    assert unpack(written) == data
    if compression == "bgzip":  # each block gives its own size, by which an index finds the next
        while len(written) > 28:
            assert written[12:14] == b"BC"
            written = written[int.from_bytes(written[16:18], "little") + 1 :]
        assert written == bgzip_block(b"")


def test_reading_and_writing_import_no_jax():
    modules = [f"pi0jax._files.{path.stem}" for path in (ROOT / "pi0jax/_files").glob("[a-z]*.py")]
    code = f"import sys, {', '.join(modules)}; assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
