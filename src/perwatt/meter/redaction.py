"""Keeping a meter's login out of a command line that is shown and stored."""

import re
from collections.abc import Sequence

_HIDDEN = "***"
# A meter's setting may hold a program's arguments, and those a token.
_VARIABLE = r"PERWATT_(?:BMC_USER|BMC_PASSWORD|METER)"
_COMMAND_METER = r"""(?=["']?command[,:])"""
_SHELL_WORD = r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s;&|])+"""
_SETS = re.compile(rf"^(\S*?(?:{_VARIABLE}=|--meter={_COMMAND_METER})).*", re.DOTALL)
_IN_SCRIPT = re.compile(
    rf"({_VARIABLE}=|env\s+{_VARIABLE}\s+|--meter(?:=|\s+){_COMMAND_METER}){_SHELL_WORD}"
)


def without_secrets(argv: Sequence[str]) -> tuple[str, ...]:
    """As given to `env`, `srun --export`, `mpiexec -genv`, `sh -c` or another `perwatt run`."""
    return tuple(_word(word, " ".join(argv[max(at - 2, 0) : at])) for at, word in enumerate(argv))


def _word(word: str, before: str) -> str:
    if re.fullmatch(rf"--?g?env {_VARIABLE}", before) or (
        before.endswith("--meter") and re.match(_COMMAND_METER, word)
    ):
        return _HIDDEN
    is_script = re.search(r"(?:^| )-\w*c$", before)
    word = word if is_script else _SETS.sub(rf"\1{_HIDDEN}", word)
    return _IN_SCRIPT.sub(rf"\1{_HIDDEN}", word)
