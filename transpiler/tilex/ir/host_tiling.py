"""The tiling structs of an Ascend operator, which its build makes from a header on the host's side."""

import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from tilex.ir.errors import read_text
from tilex.ir.languages import Source
from tilex.ir.reads import is_file

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_STRUCT = re.compile(r"\bBEGIN_TILING_DATA_DEF\s*\(\s*(\w+)\s*\)(.*?)\bEND_TILING_DATA_DEF\b", re.S)
_FIELD = re.compile(r"\bTILING_DATA_FIELD_DEF(?:_ARR|_STRUCT)?\s*\(([\w:\s]+),(?:([^,;]*),)?\s*(\w+)\s*\)")
_REGISTERED = re.compile(r"\bREGISTER_TILING_DATA_CLASS\s*\(\s*(\w+)\s*,\s*(\w+)")


@dataclass(frozen=True)
class HostTiling:
    path: Path
    #: The structs in plain C++, each on the line where the header begins it.
    text: str
    #: The one that `GET_TILING_DATA` unpacks.
    default: str


def host_tiling(source: Source, own: Container[str]) -> HostTiling | None:
    """From `NAME_tiling.h`, in `op_host`, beside it or in a `-I` folder.

    None if a struct is among the source's `own`, or holds anything but fields.
    """
    folder = source.path.absolute().parent
    folders = (folder.parent / "op_host", folder, *source.include_dirs)
    path = next(filter(is_file, (folder / f"{source.path.stem}_tiling.h" for folder in folders)), None)
    if path is None:
        return None
    header = _COMMENT.sub(lambda match: "\n" * match[0].count("\n"), read_text(path))
    structs, text = list(_STRUCT.finditer(header)), ""
    if not structs or any(struct[1] in own or _FIELD.sub("", struct[2]).replace(";", "").strip() for struct in structs):
        return None
    for struct in structs:
        fields = (f"{kind} {name}{f'[{count}]' if count else ''};" for kind, count, name in _FIELD.findall(struct[2]))
        text += "\n" * (header.count("\n", 0, struct.start()) - text.count("\n"))
        text += f"struct {struct[1]} {{ {' '.join(' '.join(fields).split())} }};"
    registered = {operator.lower(): name for operator, name in _REGISTERED.findall(header)}
    return HostTiling(path, text, registered.get(source.path.stem.replace("_", "").lower()) or structs[-1][1])
