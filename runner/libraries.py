"""Which libraries this interpreter has, found without importing them."""

from importlib import metadata

from runner.errors import Unsupported


def installed(*distributions: str) -> dict[str, str]:
    """The versions of those distributions that are installed."""
    versions = {}
    for name in distributions:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions


def require(*distributions: str, extra: str) -> dict[str, str]:
    """The versions of distributions that must all be installed."""
    versions = installed(*distributions)
    if missing := [name for name in distributions if name not in versions]:
        raise Unsupported(f"{' and '.join(missing)} is not installed. {install_hint(extra)}")
    return versions


def install_hint(extra: str) -> str:
    return f'In the project\'s folder, run: pip install -c constraints.txt ".[{extra}]"'
