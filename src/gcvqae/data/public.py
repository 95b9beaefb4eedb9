"""Public data sets by name: downloaded once and checked, or read from a folder of the publisher's files."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gcvqae.data.log import Log
from gcvqae.data.reading.events import read
from gcvqae.errors import GcvqaeError, require


@dataclass(frozen=True)
class PublicSet:
    terms: str
    citation: str
    downloads: dict[str, str | None]  # address -> published checksum
    log_files: tuple[tuple[str, ...], ...]  # the files that make up the log, in each form that is accepted
    log_sha256: str | None = None  # stands in for the checksum of an archive that has none
    layout: str = "table"
    items_file: str | None = None
    items_encoding: str | None = None


_GROUPLENS = "https://files.grouplens.org/datasets"
_GOWALLA = "https://raw.githubusercontent.com/kuandeng/LightGCN/master/Data/gowalla"
_MOVIELENS_TERMS = (
    "Research use, with acknowledgement and no implied endorsement. "
    "Redistribution and commercial use need permission from GroupLens."
)
_MOVIELENS_CITATION = (
    "F. Maxwell Harper and Joseph A. Konstan. 2015. The MovieLens Datasets: History and Context. "
    "ACM Transactions on Interactive Intelligent Systems 5, 4, Article 19."
)

PUBLIC_SETS = {
    "lastfm": PublicSet(
        terms="Non-commercial use only. Cite Last.fm (http://www.lastfm.com).",
        citation="Iván Cantador, Peter Brusilovsky and Tsvi Kuflik. 2011. 2nd Workshop on Information Heterogeneity "
        "and Fusion in Recommender Systems (HetRec 2011). RecSys 2011.",
        downloads={f"{_GROUPLENS}/hetrec2011/hetrec2011-lastfm-2k.zip": None},
        log_files=(("user_artists.dat",),),
        log_sha256="001400dc3c7d2667fca6e4ea6dc6acc31a9dd28ad5cd0f74cea988c019934d3b",
        items_file="artists.dat",
    ),
    "ml-1m": PublicSet(
        terms=_MOVIELENS_TERMS,
        citation=_MOVIELENS_CITATION,
        downloads={f"{_GROUPLENS}/movielens/ml-1m.zip": "md5:c4d9eecfca2ab87c1945afe126590906"},
        log_files=(("ratings.dat",), ("ratings.tsv",)),
        items_file="movies.dat",
        items_encoding="latin-1",
    ),
    "ml-100k": PublicSet(
        terms=_MOVIELENS_TERMS + " Send GroupLens a copy of any publication.",
        citation=_MOVIELENS_CITATION,
        downloads={f"{_GROUPLENS}/movielens/ml-100k.zip": "md5:0e33842e24a9c977be4e0107933c0723"},
        log_files=(("u.data",),),
        items_file="u.item",
        items_encoding="latin-1",
    ),
    "gowalla": PublicSet(
        terms="The files carry no terms. The check-ins come from SNAP: ask there before any use beyond research.",
        citation="Gowalla check-ins from SNAP (Stanford), as cut by Wang et al. 2019, "
        "Neural Graph Collaborative Filtering.",
        downloads={
            f"{_GOWALLA}/train.txt": "md5:5eec1eb2edb8dd648377d348b8e136cf",
            f"{_GOWALLA}/test.txt": "md5:c04e2c4bcd2389f53ed8281816166149",
        },
        log_files=(("train.txt", "test.txt"),),
        layout="lists",
    ),
}


def load_public(name: str, folder: str | Path | None = None, *, cache: str | Path | None = None, **options: Any) -> Log:
    """Read a set from `folder` or its subfolder `name`, or else download it to `cache`. `options` go to `read`."""
    if name not in PUBLIC_SETS:
        raise GcvqaeError(f"There is no public data set {name!r}. The sets are {', '.join(PUBLIC_SETS)}.")
    public = PUBLIC_SETS[name]
    files = _download(name, cache) if folder is None else _find_log(name, Path(folder))
    if public.items_file and "items" not in options:
        items = files[0].with_name(public.items_file)
        if items.is_file():
            options = {"items": items, "items_encoding": public.items_encoding, **options}
    return read(files, **{"layout": public.layout, **options})


def _find_log(name: str, folder: Path) -> list[Path]:
    forms = PUBLIC_SETS[name].log_files
    for place in (folder / name, folder):
        for form in forms:
            if all((place / file).is_file() for file in form):
                return [place / file for file in form]
    raise GcvqaeError(f"Cannot find {' and '.join(forms[0])} in {folder} or in {folder / name}.")


def _download(name: str, cache: str | Path | None) -> list[Path]:
    pooch = require("pooch", "datasets")
    public = PUBLIC_SETS[name]
    folder = Path(cache or pooch.os_cache("gcvqae")).expanduser() / name
    advice = f"You can fetch {' and '.join(public.downloads)} yourself, and give the folder of the unpacked files."
    archives = [folder / address.rpartition("/")[2] for address in public.downloads]
    try:
        for archive, (address, checksum) in zip(archives, public.downloads.items(), strict=True):
            unzip = pooch.Unzip(extract_dir=".") if archive.suffix == ".zip" else None
            pooch.retrieve(address, checksum, fname=archive.name, path=folder, processor=unzip)
        files = _find_log(name, folder)
        if public.log_sha256 and hashlib.sha256(files[0].read_bytes()).hexdigest() != public.log_sha256:
            raise ValueError(f"{files[0].name} does not match its published checksum")
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        if public.log_sha256:  # pooch would go on trusting an archive that it has no checksum for
            for archive in filter(Path.is_file, archives):
                archive.unlink()
        raise GcvqaeError(f"Cannot download {name}: {str(error)[:200]}. {advice}") from error
    return files
