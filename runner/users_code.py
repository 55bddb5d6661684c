"""Functions of the user's own, named in the settings."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from runner.errors import RunError, first_line
from runner.hashing import hash_file


@cache
def users_function(key: str, name: str) -> Any:
    """`package.module.function`, found from the working directory."""
    sys.dont_write_bytecode = True  # Python misses an edit that keeps a file's size within the same second
    sys.path.insert(0, str(Path.cwd()))
    try:
        function = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        cause = _import_failure(name) or error
        raise RunError(f"{key}: cannot find '{name}' from '{Path.cwd()}': {first_line(cause)}") from error
    except Exception as error:
        raise RunError(f"{key}: importing '{name}' raised {type(error).__name__}: {error}") from error
    if not callable(function):
        raise RunError(f"{key}: '{name}' is not a function. Write it as package.module.function.")
    return function


def _import_failure(name: str) -> ImportError | None:
    """`resolve_name` takes a module whose own imports fail for a missing attribute."""
    try:
        __import__(name.partition(":")[0] if ":" in name else name.rpartition(".")[0] or name)
    except ImportError as error:
        return error
    except ValueError:
        pass
    return None


def users_code(function: str) -> dict[str, str]:
    """A hash of each imported module of the function's own package, or that neither pip nor Python put there."""
    installed = {Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    own, hashes = function.replace(":", ".").partition(".")[0], {}
    for name, module in sorted(sys.modules.items()):
        package, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if package in ("runner", "__main__", "__mp_main__") or not isinstance(file, str) or not Path(file).is_file():
            continue
        if package == own or installed.isdisjoint(Path(file).parents):
            hashes[name] = hash_file(Path(file))
    return hashes
