"""Text files that a setting names."""

from pathlib import Path

from runner.errors import RunError


def read_text(key: str, path: Path, encoding: str = "utf-8-sig") -> str:
    try:
        return path.read_text(encoding=encoding)
    except OSError as error:
        raise RunError(f"{key}: cannot read '{path}': {error.strerror}.") from error
    except UnicodeError as error:
        raise RunError(f"{key}: '{path}' is not {encoding.removesuffix('-sig')} text. Save it as UTF-8.") from error
    except LookupError as error:
        raise RunError(f"{key}: {error}.") from error
