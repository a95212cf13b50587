"""Proxmox's `pveum`, for lines as a person would paste them into a shell."""

import re
import shlex
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

from simulator.access import Account
from simulator.drives import is_true

if TYPE_CHECKING:
    from simulator.region import Region

Options = dict[str, str]

_ALIASES = {"aclmod": "acl modify", "roleadd": "role add", "useradd": "user add"}
_OPTIONS = (
    *("append", "comment", "expire", "output-format", "privs", "privsep", "propagate"),
    *("roles", "storage", "tokens", "users", "vms"),
)


class PveumError(Exception):
    """What `pveum` itself would refuse. What is not simulated is a ValueError."""


def run(region: "Region", script: str) -> None:
    """Stops at the first failure that no `||` catches."""
    for line in script.replace("\\\n", " ").splitlines():
        for *attempts, last in _statements(line):
            if not any(_succeeds(region, words) for words in attempts):
                _carry_out(region, last)


def answer(region: "Region", words: list[str]) -> object:
    """Runs one command, and returns what `--output-format json` would print."""
    accounts = region.accounts.values()
    match _parse(words)[0]:
        case ["pveum", "role", "list"]:
            roles = region.directory.roles.items()
            return [{"roleid": role, "privs": ",".join(sorted(privs))} for role, privs in roles]
        case ["pveum", "pool", "list"]:
            return [{"poolid": pool} for pool in region.directory.pools]
        case ["pveum", "acl", "list"]:
            return [
                {"ugid": account.id, "path": path, "roleid": role, "propagate": int(propagates)}
                for account in accounts
                for path, entry in account.roles.items()
                for role, propagates in entry.items()
            ]
        case ["pveum", "user", "list"]:
            users = (account for account in accounts if "!" not in account.id)
            return [{"userid": user.id, "enable": 1, "comment": user.comment} for user in users]
        case ["pveum", "user", "token", "list", user]:
            return [
                {"tokenid": a.id.partition("!")[2], "privsep": +a.is_separated, "expire": a.expire}
                for a in accounts
                if a.id.startswith(f"{user}!")
            ]
        case ["pveum", "user", "token", "add", user, name]:
            _carry_out(region, words)
            return {"full-tokenid": f"{user}!{name}", "value": region.rotate(f"{user}!{name}")}
    _carry_out(region, words)
    return None


def _statements(line: str) -> Iterator[list[list[str]]]:
    """Each is a list of the commands that `||` joins."""
    lexer = shlex.shlex(re.sub(r"\d?>\s*(/dev/null|&1)", "", line), None, True, ";|&")
    lexer.whitespace_split = True
    statement: list[list[str]] = [[]]
    for word in (*lexer, ";"):
        if word in (";", "&&"):
            if statement[0]:
                yield statement
            statement = [[]]
        elif word == "||":
            statement.append([])
        else:
            statement[-1].append(word)


def _succeeds(region: "Region", words: list[str]) -> bool:
    try:
        _carry_out(region, words)
    except PveumError:
        return False
    return True


def _parse(words: list[str]) -> tuple[list[str], Options]:
    """An option has one dash or two, and may be cut short."""
    arguments: list[str] = []
    options: Options = {}
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            arguments += _ALIASES.get(word, word).split()
            continue
        name, equals, value = word.lstrip("-").partition("=")
        known = [option for option in _OPTIONS if option.startswith(name)]
        if not known:
            raise ValueError(f"the simulator's pveum has no option {word}")
        options[known[0]] = value if equals else next(rest, "1")
    return arguments, options


def _listed(options: Options, name: str) -> list[str]:
    return re.findall(r"[^,; ]+", options.get(name, ""))


def _carry_out(region: "Region", words: list[str]) -> None:
    arguments, options = _parse(words)
    match arguments:
        case ["true"]:
            pass
        case ["pveum", "role", "add" | "modify" | "delete" as verb, role]:
            _change_role(region, verb, role, options)
        case ["pveum", "acl", "modify" | "delete" as verb, path]:
            _change_acl(region, verb, "/" + path.strip("/"), options)
        case ["pveum", "pool", "add" | "modify" as verb, pool]:
            _change_pool(region, verb, pool, options)
        case ["pveum", "user", "add", name]:
            if region.user(name):
                raise PveumError(f"create user failed: user '{name}' already exists")
            added = region.add_account(name, ())
            added.grants, added.comment = {}, options.get("comment", "")
        case ["pveum", "user", "modify", name]:
            _account(region, name).comment = options["comment"]
        case ["pveum", "user", "token", "modify", user, name]:
            _account(region, f"{user}!{name}").expire = int(options["expire"])
        case ["pveum", "user", "delete", name]:
            _account(region, name)
            for known in [known for known in region.accounts if known.partition("!")[0] == name]:
                del region.accounts[known]
        case ["pveum", "user", "token", "add", user, name]:
            _add_token(region, _account(region, user), name, options)
        case ["pveum", "user", "token", "remove" | "delete", user, name]:
            del region.accounts[_account(region, f"{user}!{name}").id]
        case _:
            raise ValueError(f"the simulator's pveum cannot run: {shlex.join(words)}")


def _account(region: "Region", name: str) -> Account:
    user, is_token, _ = name.partition("!")
    region.user(user)
    if name not in region.accounts:
        raise PveumError(f"no such {'token' if is_token else 'user'} ('{name}')")
    return region.accounts[name]


def _add_token(region: "Region", user: Account, name: str, options: Options) -> None:
    if f"{user.id}!{name}" in region.accounts:
        raise PveumError("400 Parameter verification failed. tokenid: Token already exists.")
    token = region.add_account(f"{user.id}!{name}", ())
    token.grants.clear()
    token.user, token.is_separated = user, is_true(options.get("privsep", "1"))


def _change_role(region: "Region", verb: str, role: str, options: Options) -> None:
    roles = region.directory.roles
    if role.startswith("PVE"):
        raise PveumError("cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
    if (role in roles) == (verb == "add"):
        raise PveumError(f"role '{role}' {'already exists' if role in roles else 'does not exist'}")
    if verb == "delete":
        del roles[role]
        for account in region.accounts.values():
            for entry in account.roles.values():
                entry.pop(role, None)
        return
    if unknown := set(_listed(options, "privs")) - roles["Administrator"]:
        raise PveumError(f"invalid privilege '{min(unknown)}'")
    kept = roles.get(role, set()) if is_true(options.get("append")) else set()
    roles[role] = kept | set(_listed(options, "privs"))


def _change_acl(region: "Region", verb: str, path: str, options: Options) -> None:
    holders = [_account(region, n) for n in _listed(options, "users") + _listed(options, "tokens")]
    roles = _listed(options, "roles")
    if not (holders and roles):
        raise PveumError("400 Parameter verification failed. It takes roles, and users or tokens.")
    if unknown := [role for role in roles if role not in region.directory.roles]:
        raise PveumError(f"ACL update failed: role '{unknown[0]}' does not exist")
    for holder, role in product(holders, roles):
        entry = holder.roles.setdefault(path, {})
        if verb == "delete":
            entry.pop(role, None)
        else:
            entry[role] = is_true(options.get("propagate", "1"))


def _change_pool(region: "Region", verb: str, pool: str, options: Options) -> None:
    pools = region.directory.pools
    if (pool in pools) == (verb == "add"):
        raise PveumError(f"pool '{pool}' {'already exists' if pool in pools else 'does not exist'}")
    pools.setdefault(pool, set()).update(
        f"/{kind}/{member}" for kind in ("vms", "storage") for member in _listed(options, kind)
    )
