"""Picks the cluster and the user out of kubeconfig files, by kubectl's rules.

The official client's loader has other rules, and silently ignores keys that it does not know.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

from csi_ghost.errors import SettingsError
from csi_ghost.settings.document import TabLoader
from csi_ghost.text import one_line


class _Keys(Struct, rename="kebab"):
    pass


_K = TypeVar("_K", bound=_Keys)


class Server(_Keys):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class User(_Keys):
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    username: str = ""
    password: str = ""
    exec: dict[str, Any] = {}
    auth_provider: dict[str, Any] = {}
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(_Keys):
    cluster: str = ""
    user: str = ""


class _Named(_Keys):
    name: str = ""
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


class _File(_Keys):
    current_context: str | None = None
    clusters: list[_Named] | None = None
    users: list[_Named] | None = None
    contexts: list[_Named] | None = None


class Target(NamedTuple):
    """Its paths are absolute."""

    context: str
    server: Server
    user: User


def refusal(problem: str, fix: str) -> SettingsError:
    return SettingsError(f"kubernetes.kubeconfig: {problem}", fix=fix)


def find_target(
    kubeconfig: Path | None, context: str | None, environ: Mapping[str, str], *, required: bool
) -> Target | None:
    """None if there is no context to go by, and none is `required`."""
    source = str(kubeconfig or environ.get("KUBECONFIG") or "~/.kube/config")
    names = [source] if kubeconfig else [name for name in source.split(os.pathsep) if name]
    paths = [os.path.expanduser(name) for name in names]  # noqa: PTH111 - a pod may have no home
    files = {path: _read(path) for path in map(Path, filter(os.path.exists, paths))}
    context = context or next((f.current_context for f in files.values() if f.current_context), "")
    if context:
        return _select(files, context)
    if not required:
        return None
    raise refusal(
        f"cannot load {one_line(source)} ({'no current context' if files else 'no such file'})",
        "set that key or KUBECONFIG to a kubeconfig file with a current context, or name a context",
    )


class _Loader(TabLoader):
    """Leaves as text what only PyYAML takes for something else: `2026-01-01`, `12:30` and `=`."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        if kind in ("timestamp", "value") or (kind in ("int", "float") and ":" in node.value):
            return node.value
        return super().construct_object(node, deep)


def _read(path: Path) -> _File:
    try:
        # kubectl reads the first document and ignores the rest.
        return msgspec.convert(next(yaml.load_all(path.read_bytes(), _Loader), None) or {}, _File)
    except OSError as error:
        cause = str(error.strerror)
    except msgspec.ValidationError as error:
        cause = str(error)
    except (yaml.YAMLError, ValueError, RecursionError):
        cause = "not valid YAML"  # The parser's own words may quote a token.
    raise refusal(f"cannot load {one_line(str(path))} ({cause})", "make it one that kubectl reads")


def _select(files: Mapping[Path, _File], name: str) -> Target:
    context, _ = _entry(files, "context", name, _Context)
    server, home = _entry(files, "cluster", context.cluster, Server)
    _anchor(server, home, ("certificate_authority",))
    user = User()
    if context.user:
        user, home = _entry(files, "user", context.user, User)
        _anchor(user, home, ("token_file", "client_certificate", "client_key"))
        if os.sep in str(user.exec.get("command")):
            user.exec["command"] = str(home / str(user.exec["command"]))
    return Target(name, server, user)


def _entry(files: Mapping[Path, _File], what: str, name: str, shape: type[_K]) -> tuple[_K, Path]:
    """The first file to have that name wins, with all of its entry."""
    known: list[str] = []
    for path, file in files.items():
        entries: Sequence[_Named] = getattr(file, f"{what}s") or ()
        known += [entry.name for entry in entries]
        found = [getattr(entry, what) or {} for entry in entries if entry.name == name]
        if len(found) > 1:
            raise refusal(f"the {what} {one_line(name)} appears twice", "keep one")
        if found:
            try:
                keys = {k: _unwrapped(k, v) for k, v in found[0].items() if v is not None}
                return msgspec.convert(keys, shape), path.absolute().parent
            except msgspec.ValidationError as error:
                problem = f"the {what} {one_line(name)} is not valid ({error})"
                raise refusal(problem, f"correct it in {one_line(str(path))}") from None
    fix = f"name one of {one_line(', '.join(known))}" if known else "check KUBECONFIG"
    raise refusal(f"there is no {what} called {one_line(name) or 'anything'}", fix)


def _unwrapped(key: str, value: object) -> object:
    """Base64 may be wrapped over several lines."""
    is_base64 = key.endswith("-data")
    return "".join(value.splitlines()) if is_base64 and isinstance(value, str) else value


def _anchor(entry: _Keys, home: Path, keys: Sequence[str]) -> None:
    """A relative path starts at the file that names it."""
    for key in keys:
        if path := getattr(entry, key):
            setattr(entry, key, str(home / path))
