"""Telling a file's format: from its content where that can, and otherwise from its name."""

from __future__ import annotations

import re

from oocml.sources.filesystem.compression import decompressed
from oocml.sources.filesystem.files import DataFile

_SUFFIXES = {
    "Parquet": "parquet parq pq",
    "Arrow": "arrow arrows feather ipc",
    "HDF5": "h5 hdf5 hdf he5 mat h5ad nc nc4",
    ".npy": "npy",
    ".npz": "npz",
    "WebDataset": "tar",
    "JSON Lines": "jsonl ndjson jsonlines json",
    "svmlight": "svm svmlight libsvm",
    "CSV": "csv tsv tab psv txt",
}
_MAGIC = {
    "Parquet": rb"PAR[1E][\x00-\x1f]",
    "Arrow": rb"ARROW1\0\0|\xff\xff\xff\xff",
    "HDF5": rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n",
    ".npy": rb"\x93NUMPY",
    ".npz": rb"PK\x03\x04.{26}[^\0]*?\.npy",
    "WebDataset": rb".{257}ustar(\0|  \0)",
}
# A label and nothing but index:value pairs. Comments and lines of a label alone may come first.
_SVMLIGHT = rb"((#.*|[-+.\d]*[ \t\r]*)\n)*[-+.,\deE]+( +(qid|\d+):[-+.\deE]+)+( *[#\r\n]|[ \d:]*\Z)"
_SPREADSHEET = rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)"
_IMAGE = rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|BM.{4}\0{4}"
_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle. If you trust it, load it yourself and pass it to oocml.save",
    rb"MATLAB 5": "an old MATLAB file. Save it with -v7.3, or load it with scipy.io.loadmat",
    rb"SQLite format 3\0": "an SQLite database. Pass a cursor to oocml.from_batches",
    rb"ORC.*\0": "an ORC file. Pass pyarrow.dataset.dataset(path, format='orc') to from_batches",
    rb"Obj\x01": "an Avro file. Pass polars.read_avro(path) to oocml.save",
    rb"CDF[\x01\x02\x05]": "netCDF 3. Convert it to netCDF4, with nccopy -k nc4",
    rb".{8}DUCK.*\0": "a DuckDB database. Pass a relation of it to oocml.from_batches",
    rb"<stata_dta>|\$FL[23]@|.{84}SAS FILE": "a Stata, SPSS or SAS file. Export it as CSV",
    rb"(?i)(\s*%[^\n]*\n)*+\s*@relation\s": "an ARFF file. Load it with scipy.io.arff.loadarff",
    rb"(\xef\xbb\xbf)?<\?xml\s": "XML. Read it with pandas.read_xml, and pass it to oocml.save",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Extract it",
    rb"FEA1": "Feather of version 1. Read it with pandas, and write it again",
    rb"(?i)\s*<(!doctype html|html[\s>])": "a web page. Give the address of the data file itself",
    _IMAGE: 'an image. Follow "A folder of images" in the manual (docs/loaders.md)',
    _SPREADSHEET: "a spreadsheet. Export it as CSV",
}


def format_by_name(name: str) -> str | None:
    suffix = re.sub(r"\.(gz|bz2|xz|zst|zstd|lz4|zip)$", "", name.lower()).rpartition(".")[2]
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes.split()), None)


def format_by_content(start: bytes) -> str | None:
    return next((kind for kind, magic in _MAGIC.items() if re.match(magic, start, re.DOTALL)), None)


def format_of(file: DataFile) -> str:
    start = file.start(4096)
    if kind := format_by_content(start):
        return kind
    for magic, what in _REFUSED.items():
        if re.match(magic, start, re.DOTALL):
            raise ValueError(f"oocml.open cannot read {file}: it is {what}.")
    named = format_by_name(file.name)
    if re.search(r"\.(tgz|tar\.\w+)$", file.name.lower()):
        raise ValueError(
            f"Samples cannot be read out of order from {file}, as it is compressed whole. "
            "Decompress it to a .tar file."
        )
    if named is not None and ".txt" not in file.name:
        return named
    with decompressed(file) as stream:
        text = stream.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    if re.match(_SVMLIGHT, text):
        return "svmlight"
    return "JSON Lines" if re.match(rb'\s*\[?\s*\{\s*["}]', text) else "CSV"
