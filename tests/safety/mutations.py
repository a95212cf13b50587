"""Finds each safeguard in the loaded product, and gives it a switch.

No file is changed. A function gets new code, in which each of its safeguards first asks whether it
is the one that is out. A safeguard that is in notes that a test has reached it.
"""

import ast
import builtins
import gc
import importlib
import pkgutil
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from tests.safety.safeguards import EDITS, RULE_PACKAGES

_PACKAGES = ("csi_ghost", "remediator", "ghostctl")
_BUILDS_A_HAZARD = {"Hazard", "unknown"}


class Switch:
    out = None  # the name of the safeguard that this process lacks
    reached = set()  # noqa: RUF012 (each a name, and whether what it guards was true)

    @classmethod
    def is_out(cls, name):
        return cls.out == name

    @classmethod
    def note(cls, name, value=True):
        cls.reached.add((name, bool(value)))
        return value


class Site(NamedTuple):
    """The expressions that are to give `gives` instead, or the statements that are to go."""

    function: FunctionType
    nodes: list
    gives: str = "None"


@cache
def _live(kind):
    for package in _PACKAGES:
        path = importlib.import_module(package).__path__
        for module in pkgutil.walk_packages(path, f"{package}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    return [thing for thing in gc.get_objects() if type(thing).__name__ == kind]


@cache
def _functions():
    """The product's functions and methods, less the nested ones."""
    return sorted(
        (
            function
            for function in _live("function")
            if _module_of(function).partition(".")[0] in _PACKAGES
            if "<" not in function.__code__.co_qualname + function.__code__.co_filename
        ),
        key=lambda function: (_module_of(function), function.__code__.co_firstlineno),
    )


def _module_of(function):
    return function.__globals__.get("__name__") or ""


def named(name):
    """`Turn.take`, or `limit:settle` where only a part of its module's name tells it apart."""
    part, _, qualified = name.rpartition(":")
    found = [
        function
        for function in _functions()
        if function.__code__.co_qualname == qualified
        if not part or f".{part}." in f".{_module_of(function)}."
    ]
    assert len(found) == 1, f"{len(found)} functions are called {name}"
    return found[0]


@cache
def _tree(file):
    return ast.parse(Path(file).read_text())


def _definition(function):
    code = function.__code__
    node = _tree(code.co_filename)
    for name in code.co_qualname.split("."):
        node = [child for child in node.body if getattr(child, "name", None) == name][-1]
    return node


def _name_of(node):
    if isinstance(node, ast.Call):
        return _name_of(node.func)
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _is_called(node, name):
    path = node.func if isinstance(node, ast.Call) else node
    return isinstance(path, ast.Name | ast.Attribute) and f".{ast.unparse(path)}".endswith(
        f".{name}"
    )


def _edit(function_name, name="", gives="None"):
    function = named(function_name)
    definition = _definition(function)
    within = [node for statement in definition.body for node in ast.walk(statement)]
    # A mutant that raises a NameError would be caught by any test.
    known = {*map(_name_of, within), *function.__code__.co_varnames, *function.__globals__}
    used = {node.id for node in ast.walk(ast.parse(gives)) if isinstance(node, ast.Name)}
    assert used <= known | vars(builtins).keys(), f"{function_name} lacks a name of `{gives}`"
    if not name:
        return Site(function, [definition], gives)
    callees = {node.func for node in within if isinstance(node, ast.Call)}
    nodes = [
        node
        for node in within
        if _is_called(node, name) and node not in callees
        if not isinstance(getattr(node, "ctx", None), ast.Store)
    ]
    for mapping in (node for node in within if isinstance(node, ast.Dict)):
        pairs = zip(mapping.keys, mapping.values, strict=True)
        nodes += (value for key, value in pairs if key and ast.unparse(key) == name)
    assert nodes, f"{function_name} neither calls nor reads {name}"
    return Site(function, nodes, gives)


def edits():
    return {title: _edit(*edit) for title, edit in EDITS.items()}


def rules():
    """Each statement that reports a hazard under some condition."""
    found, seen = {}, Counter()
    for function in (f for f in _functions() if _module_of(f).startswith(RULE_PACKAGES)):
        for statement in _conditional(_definition(function)):
            if words := _rule_words(statement):
                title = f"hazard: {function.__code__.co_qualname}, {words}"
                seen[title] += 1
                title += f" ({seen[title]})" if seen[title] > 1 else ""
                found[title] = Site(function, [statement])
    return found


def _conditional(definition):
    blocks = (node for node in ast.walk(definition) if isinstance(node, ast.If | ast.For))
    inner = (statement for block in blocks for statement in (*block.body, *block.orelse))
    simple = (statement for statement in inner if not hasattr(statement, "body"))
    return sorted(simple, key=lambda statement: statement.lineno)


def _rule_words(statement):
    nodes = list(ast.walk(statement))
    signs = [n.attr for n in nodes if isinstance(n, ast.Attribute) and _name_of(n.value) == "Sign"]
    builds = any(isinstance(n, ast.Call) and _name_of(n) in _BUILDS_A_HAZARD for n in nodes)
    is_a_local = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    if builds or (signs and not is_a_local):
        return " ".join(signs).lower() or "its sign"
    return None


def guards():
    """Each guard of each action, as the plans that have it. Also each plan, with no guard."""
    found, shared = defaultdict(list), _module_of(named("first_hold"))
    for action in _live("Action"):
        if type(action).__module__ != "remediator.action":
            continue
        names = action.subjects.__globals__
        parts = (vars(part) for part in names.values() if isinstance(part, ModuleType))
        every = (pair for scope in (names, *parts) for pair in scope.items())
        plans = {name: plan for name, plan in every if type(plan).__name__ == "Plan"}
        for name, plan in plans.items():
            for guard in plan.guards:
                found[f"{action.name}: guard {_title(guard, shared)}"].append((plan, guard))
                if len(plans) > 1:
                    word = name.strip("_").lower()
                    found[f"{action.name}: all guards of {word}"].append((plan, guard))
    return dict(sorted(found.items()))


def _title(guard, shared):
    if isinstance(guard.check, partial):
        return f"{guard.reason}, by {guard.check.args[0].__name__}"
    return f"{guard.check.__name__}{', shared' * (_module_of(guard.check) == shared)}"


def install(sites, guarded):
    """Every safeguard stays in until `Switch.out` names it."""
    wrappers = defaultdict(list)
    for title, site in sites.items():
        for node in site.nodes:
            wrappers[node].append((title, site.gives))
    functions = {site.function for site in sites.values()}
    for file in {function.__code__.co_filename for function in functions}:
        tree = ast.fix_missing_locations(_Switches(wrappers).visit(_tree(file)))
        codes = {code.co_qualname: code for code in _within(compile(tree, file, "exec"))}
        for function in (f for f in functions if f.__code__.co_filename == file):
            function.__globals__["_Switch"] = Switch
            function.__code__ = codes[function.__code__.co_qualname]
    titles = defaultdict(list)
    for title, places in guarded.items():
        for place in places:
            titles[place].append(title)
    for plan in {plan for plan, _ in titles}:
        switched = [g._replace(check=partial(_check, g, titles[plan, g])) for g in plan.guards]
        object.__setattr__(plan, "guards", switched)


def _check(guard, titles, case):
    if Switch.out in titles:
        return None
    if why := guard.check(case):
        Switch.reached.update((title, True) for title in titles)
    return why


def _within(code):
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield inner
        yield from _within(inner)


class _Switches(ast.NodeTransformer):
    def __init__(self, wrappers):
        self._wrappers = wrappers

    def visit(self, node):
        wrappers, node = self._wrappers.get(node, ()), self.generic_visit(node)
        for title, gives in wrappers:
            is_out, note = f"_Switch.is_out({title!r})", f"_Switch.note({title!r})"
            if isinstance(node, ast.FunctionDef):
                node.body[:0] = ast.parse(f"if {note} and {is_out}: return {gives}").body
            elif isinstance(node, ast.stmt):
                [block] = ast.parse(f"if {note} and not {is_out}: pass").body
                block.body, node = [node], block
            else:
                choice = ast.parse(f"({gives}) if {is_out} else {note}", mode="eval").body
                choice.orelse.args.append(node)
                node = choice
        return node
