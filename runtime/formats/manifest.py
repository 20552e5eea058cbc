"""What the manifests of both formats share: TOML text, a version, and members' checksums."""

import codecs
import hashlib
import re
import tomllib
import warnings
from collections.abc import Mapping

from axfuse.ir.errors import FormatError
from axfuse.runtime.formats import limits
from axfuse.runtime.formats.archive import Members
from axfuse.runtime.formats.validation import Table

# Each closing quote is optional, so that an unclosed string doesn't take quadratic time.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_DOTTED_KEY = re.compile(r"(?:\.[\w \t-]*+)++")


class IncompatibleAxeError(FormatError):
    """The file's major version is newer than any that this axfuse reads."""

    def __init__(self, file_version: str, supported_version: str) -> None:
        super().__init__(file_version, supported_version)
        self.file_version, self.supported_version = file_version, supported_version

    def __str__(self) -> str:
        return (
            f"the file has schema version {self.file_version}, and this axfuse reads "
            f"{self.supported_version}; upgrade axfuse"
        )


def parse_toml(content: bytes, member: str) -> Table:
    limits.MANIFEST.check(len(content), member)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeError as error:
        raise FormatError(f"{member} is not readable text; save it as UTF-8 ({error})") from error
    # The parser's time and memory grow with the square of a key's dots.
    keys = _DOTTED_KEY.finditer(_STRING_OR_COMMENT.sub("", text))
    limits.NESTING.check(max((key[0].count(".") for key in keys), default=0), member)
    try:
        entries = tomllib.loads(text)
    except ValueError as error:
        raise FormatError(f"{member} is not valid TOML: {error}") from error
    except RecursionError:
        raise FormatError(f"{member} has too many levels of nesting") from None
    limits.check_nesting(entries, member)
    return entries


def check_version(manifest: Table, *known: str) -> bool:
    """Whether the file is of a later minor version, and so may hold keys that we don't know.

    `known` has the latest version of each major number, oldest first.
    """
    version = manifest.get("schema_version")
    if not isinstance(version, str) or not re.fullmatch(r"[0-9]{1,9}\.[0-9]{1,9}", version):
        raise FormatError(f"schema_version must look like {known[-1]!r}, not {version!r}")
    theirs = version_numbers(version)
    supported = next((x for x in known if version_numbers(x)[0] >= theirs[0]), known[-1])
    ours = version_numbers(supported)
    if theirs[0] > ours[0]:
        raise IncompatibleAxeError(version, supported)
    if theirs > ours:
        message = f"the file has schema version {version}, which is newer than {supported}"
        warnings.warn(f"{message}; upgrade axfuse to use all of it", stacklevel=2)
    return theirs > ours


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def checksums(members: Members) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}


def checked_member(members: Members, name: str, sha256: Mapping[str, str]) -> bytes:
    if name not in members:
        raise FormatError(f"the member {name} is missing")
    if hashlib.sha256(members[name]).hexdigest() != sha256.get(name):
        raise FormatError(f"the member {name} does not match its checksum")
    return members[name]
