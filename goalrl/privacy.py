"""Keeps secrets and absolute paths out of what a run writes down, since its folder and its tracker get shared."""

import os
import re
import urllib.parse
from pathlib import Path, PureWindowsPath
from typing import TypeVar, cast

Json = TypeVar("Json")
SECRET = "<secret>"
_LOGDIR = "{logdir}/"

_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|passcode|credential|cookie)s?\b|authori[sz]ation|authentication"
    r"|\b(o?auth|bearer|creds?|dsn|jwt|otp|pass|pat|pin|pwd?|sas|sig|signature|webhook|session ?id)\b"
    r"|(api|access|account|app|auth|client|encryption|licen[cs]e|master|private|secret|signing|ssh) ?keys?\b"
)
_SECRET_TEXT = re.compile(
    r"://[^/\s]*@|://[^/\s:]*:(?!\d+(/|$))\S*@|^[\w.-]+:[^\s/]+@[\w.-]"  # A user or a password before a host.
    r"|\b(?i:bearer) \S|\bBasic [\w+/]{8}|-----BEGIN "
    r"|\b(sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ)[\w-]{12}"
    r"|(?<![A-Za-z\d])(?=([A-Za-z]*\d){3})(?=\d*[A-Za-z])[A-Za-z\d]{24}"  # A long random word.
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])(?=--([\w-]+) +(\S+)|([\w-]+)["']? *[=:] *["']?([^\s"'&;,]+))""")
_PATH_START = (
    r"(?:file://|[A-Za-z]:[\\/]|\\\\\w|/(?:home|Users|root|tmp|var|mnt|media|opt|srv|usr|etc|data|scratch|Volumes)/)"
)


def hidden(value: Json, logdir: Path | None = None, *, paths: bool = True) -> Json:
    """JSON values with `<secret>` for each secret, and `<path to NAME>` for each absolute path.

    A path near `logdir` is given from there instead, so that `located` finds it again.
    """

    def hide(item: object, name: str, is_secret: bool) -> object:
        is_secret = is_secret or _is_named_secret(name, item)
        if isinstance(item, dict):
            return {hide(key, "", False): hide(part, str(key), is_secret) for key, part in item.items()}
        if isinstance(item, list):  # An item may be named by the one before, as in ["--token", "abc"].
            names = [name, *(each if _is_label(each, item) else name for each in item)]
            return [hide(part, label, is_secret) for part, label in zip(item, names, strict=False)]
        if not isinstance(item, str) or not item or re.fullmatch("<[^<>]+>", item):
            return SECRET if is_secret and isinstance(item, int) and item >= 1000 else item
        if _is_path(item) and not is_secret and not _assigns_secret(item):
            return _from_logdir(item, logdir) if paths else item
        holds_path = paths and re.search(rf"""[\s=,;"']{_PATH_START}|:///""", item)
        return SECRET if is_secret or holds_path or _SECRET_TEXT.search(item) or _assigns_secret(item) else item

    return cast(Json, hide(value, "", False))


def located(value: Json, logdir: Path) -> Json:
    """With the paths that `hidden` gave from `logdir` whole again, where they still lead somewhere."""
    if isinstance(value, dict):
        return cast(Json, {key: located(item, logdir) for key, item in value.items()})
    if isinstance(value, list):
        return cast(Json, [located(item, logdir) for item in value])
    if isinstance(value, str) and value.startswith(_LOGDIR):
        path = os.path.normpath(logdir.resolve() / value.removeprefix(_LOGDIR))
        return cast(Json, path if os.path.lexists(path) else _from_logdir(path, None))
    return value


def _is_named_secret(name: str, value: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).lower().strip()
    if isinstance(value, int) and words.endswith("s"):  # A count, such as max_tokens.
        return False
    # Any other key may be one of a dict, such as "achieved_goal", or one to a door.
    is_key = words.endswith("key") and isinstance(value, str) and not re.fullmatch(r"[a-z_/]{,24}\d?", value)
    return is_key or bool(_SECRET_NAME.search(words))


def _is_label(item: object, items: list[object]) -> bool:
    return isinstance(item, str) and (item.startswith("-") or len(items) == 2)


def _assigns_secret(text: str) -> bool:
    """As a URL's query, a header, a command line or a connection string can."""
    found = _ASSIGNMENT.findall(urllib.parse.unquote(text))
    return any(_is_named_secret(flag or name, word or value) for flag, word, name, value in found)


def _is_path(text: str) -> bool:
    """Not all that begins with a slash is one: so does a robot's topic, or a node of a scene."""
    is_file = text.startswith("/") and (re.search(r"\.\w+$", text) or os.path.lexists("/".join(text.split("/")[:2])))
    return text != "/" and bool(is_file or re.match(_PATH_START, text))


def _from_logdir(text: str, logdir: Path | None) -> str:
    if logdir and os.path.lexists(text):
        path, start = Path(text).parent.resolve() / Path(text).name, logdir.resolve()
        # From further up, the way down would spell out the path, or the user's name.
        shared = set(path.parents) & {start, *start.parents} - {Path(path.anchor), *Path("~").expanduser().parents}
        if shared:
            return _LOGDIR + Path(os.path.relpath(path, start)).as_posix()
    name = re.sub(r'[<>"]', "", PureWindowsPath(text).name)
    return SECRET if _SECRET_TEXT.search(name) else f"<path to {name}>"
