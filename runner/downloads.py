"""Files that a setting names by URL, and archives that stand for a folder."""

import hashlib
import re
import tarfile
import zipfile
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from runner import __version__, progress
from runner.errors import RunError, first_line

BLOCK = 1 << 20
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES) and path.is_file()


def download(url: str, folder: Path, sha256: str | None, most_gb: float, silence: float) -> str:
    """Returns the file's name in `folder`. `silence` is how many seconds the server may send nothing."""
    name = re.sub(r"[^\w.() -]", "_", PurePosixPath(unquote(urlsplit(url).path)).name).strip(". ")[-100:] or "download"
    too_large = f"{url} is larger than limits.download_gb={most_gb:g}."
    digest, size = hashlib.sha256(), 0
    try:
        request = Request(url, headers={"User-Agent": f"vision-deploy-runner/{__version__}"})
        with urlopen(request, timeout=silence) as response, (folder / name).open("wb") as file:
            promised = response.length
            if (promised or 0) > most_gb * 1e9:
                raise RunError(too_large)
            while block := response.read1(BLOCK):
                size += len(block)
                if size > most_gb * 1e9:
                    raise RunError(too_large)
                digest.update(block)
                file.write(block)
                if size // BLOCK != (size - len(block)) // BLOCK:
                    progress.report(progress.Event(name, size, promised))
    except TimeoutError as error:
        raise RunError(f"{url} sent nothing for limits.download_timeout={silence:g} seconds.") from error
    except (OSError, ValueError, HTTPException) as error:
        raise RunError(f"Cannot download {url}: {first_line(error)}") from error
    if promised is not None and size != promised:
        raise RunError(f"The download of {url} ended after {size} of {promised} bytes.")
    if sha256 and digest.hexdigest() != sha256.lower():
        raise RunError(f"{url} has the SHA-256 {digest.hexdigest()}, not {sha256}.")
    return name


def unpack(archive: Path, folder: Path, most_gb: float) -> None:
    """Only regular files are taken, and none may land outside `folder`."""
    too_large = RunError(f"'{archive.name}' unpacks to more than limits.download_gb={most_gb:g}.")
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                if sum(item.file_size for item in zipped.infolist()) > most_gb * 1e9:
                    raise too_large
                zipped.extractall(folder)
            return
        with tarfile.open(archive) as tar:
            size = 0
            for member in tar:
                if (size := size + member.size) > most_gb * 1e9:
                    raise too_large
                if member.issym() or member.islnk():
                    raise RunError(f"'{archive.name}' holds a link, '{member.name}'. Unpack it yourself.")
                if member.isfile():
                    tar.extract(member, folder, filter="data")
    except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise RunError(f"Cannot unpack '{archive}': {first_line(error)}") from error
