"""`runner completion SHELL` prints a script, which calls `runner completion --line TEXT` at each tab."""

import argparse

from runner.commands import COMMANDS
from runner.commands.usage import own_folders
from runner.config.folders import GROUPS, OPTIONAL_GROUPS, choices

SCRIPTS = {
    # Bash completes only what follows the equals sign.
    "bash": """\
_runner() {
  local IFS=$'\\n'
  COMPREPLY=($("$1" completion --line="${COMP_LINE:0:COMP_POINT}" | sed 's/^[^=]*=\\(.\\)/\\1/'))
  [[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace 2>/dev/null
  return 0
}
complete -o default -F _runner runner""",
    "zsh": """\
_runner() {
  local found=(${(f)"$($words[1] completion --line="$LBUFFER")"})
  (( $#found )) && compadd -Q -S '' -- $found || { compset -P '*='; _files }
}
compdef _runner runner""",
    "fish": """complete -c runner -a '(runner completion --line=(commandline -cp))'""",
    "powershell": """\
Register-ArgumentCompleter -Native -CommandName runner -ScriptBlock {
  param($word, $command, $cursor)
  runner completion "--line=$("$command".PadRight($cursor).Substring(0, $cursor))"
}""",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("shell", nargs="?", choices=SCRIPTS, help='as in: eval "$(runner completion bash)"')
    either.add_argument("--line", help="list what could end this command line")


def run(options: argparse.Namespace) -> None:
    for line in [SCRIPTS[options.shell]] if options.shell else completions(options.line):
        print(line)


def completions(line: str) -> list[str]:
    """Whole words. With none, the shell offers file names."""
    *before, word = line.lstrip().split(" ")
    key, equals, values = word.partition("=")
    if before[1:2] and before[1] in COMMANDS:
        return []
    if equals:
        known = choices(key, own_folders(before)) if key in (*GROUPS, *OPTIONAL_GROUPS) else {}
        start = word.removesuffix(values.rpartition(",")[2])
        return [start + name for name in known if (start + name).startswith(word)]
    if word.startswith("-"):
        return [flag for flag in ("--multirun", "--config-dir", "--cfg", "--help") if flag.startswith(word)]
    from runner.config.schemas import known_keys

    keys = known_keys()
    leaves = [f"{own}=" for own in keys if own in GROUPS or not any(other.startswith(f"{own}.") for other in keys)]
    leaves += ["model.preprocess="]
    return sorted(name for name in (*leaves, *[*COMMANDS] * (len(before) == 1)) if name.startswith(word))
