"""What a kernel's decorators and launches say about its constants: autotune, heuristics and literal keywords."""

import re
from dataclasses import dataclass, field
from itertools import islice

import libcst as cst
from libcst.helpers import get_full_name_for_node

from tilex.ir.types import DType
from tilex.lift.triton.files import PythonFile, definitions, descendants
from tilex.lift.triton.names import MISSING, Frame
from tilex.lift.triton.statements import Interpreter
from tilex.lift.triton.values import Config, Definition, External, Value

_MAX_LOOKUPS = 32


@dataclass
class Tuning:
    #: Constants with `num_warps` and `num_stages`, and for each a few words on where it was found.
    values: dict[str, tuple[Value, str]] = field(default_factory=dict)
    #: Functions of the arguments, outermost decorator first.
    heuristics: dict[str, Value] = field(default_factory=dict)
    #: The heuristics that read the argument that they replace.
    rereading: set[str] = field(default_factory=set)
    #: Decorators that tilex does not know.
    wrappers: list[str] = field(default_factory=list)


def launches(file: PythonFile, name: str) -> list[cst.Call]:
    """The calls `name[grid](...)` in a file."""
    if not re.search(rf"\b{re.escape(name)}\s*\[", file.text):
        return []
    return [
        node
        for node in descendants(file.tree)
        if isinstance(node, cst.Call)
        and isinstance(node.func, cst.Subscript)
        and isinstance(node.func.value, cst.Name)
        and node.func.value.value == name
    ]


def _argument(call: cst.Call, keyword: str) -> cst.BaseExpression | None:
    """The first argument of a decorator, which may be given by `keyword`."""
    named = (arg.value for arg in call.args if arg.keyword and arg.keyword.value == keyword)
    return next(named, call.args[0].value if call.args and not call.args[0].keyword else None)


def _first_config(reader: Interpreter, node: cst.CSTNode, frame: Frame) -> Config | None:
    """The first item of a list of configs; if that needs Python to run, the first that is written out in it."""
    pending = [(node, frame)]
    for _ in range(_MAX_LOOKUPS):
        if not pending:
            break
        root, frame = pending.pop(0)
        for inner in descendants(root):
            if isinstance(inner, cst.ListComp | cst.Call | cst.Name):
                value = reader.attempt(inner, frame)
                value = value[0] if isinstance(value, tuple) and value else value
                if isinstance(value, Config):
                    return value
                if isinstance(value, Definition) and isinstance(inner, cst.Name):
                    pending.append((value.node, Frame(value.file)))
                elif value is MISSING and isinstance(inner, cst.Name):
                    pending += [(binding.statement, frame) for binding in frame.file.bindings.get(inner.value, ())]
            if isinstance(inner, cst.ListComp):
                _bind_first_items(reader, inner.for_in, frame)
    return None


def _bind_first_items(reader: Interpreter, clause: cst.CompFor | None, frame: Frame) -> None:
    while clause:
        items = reader.attempt(clause.iter, frame)
        if isinstance(clause.target, cst.Name):
            frame.variables[clause.target.value] = items[0] if isinstance(items, tuple) and items else None
        clause = clause.inner_for_in


def _through_variable(file: PythonFile, call: cst.Call, value: cst.BaseExpression) -> cst.BaseExpression:
    """What a variable of the function that makes `call` holds, if that function assigns it just once."""
    if not isinstance(value, cst.Name):
        return value
    functions = [node for node in file.tree.body if isinstance(node, cst.FunctionDef)]
    holders = (function for function in functions if any(node is call for node in descendants(function)))
    nodes = list(descendants(*islice(holders, 1)))
    assigned = [
        item
        for node in nodes
        if isinstance(node, cst.Assign | cst.AnnAssign | cst.AugAssign)
        for name, item in definitions(node)
        if name == value.value
    ]
    is_passed = any(isinstance(node, cst.Param) and node.name.value == value.value for node in nodes)
    return assigned[0] if len(assigned) == 1 and isinstance(assigned[0], cst.Integer) and not is_passed else value


def _literal_keywords(
    reader: Interpreter, file: PythonFile, function: cst.FunctionDef, names: list[str]
) -> dict[str, Value]:
    """The literal arguments of the kernel's first launch in its own file."""
    found = {}
    for call in launches(file, function.name.value)[:1]:
        starred = False
        for position, arg in enumerate(call.args):
            starred |= bool(arg.star)
            name = arg.keyword.value if arg.keyword else "" if starred or position >= len(names) else names[position]
            node = _through_variable(file, call, arg.value) if name.isupper() else arg.value
            literal = isinstance(node, cst.BaseNumber | cst.SimpleString | cst.Attribute) or (
                isinstance(node, cst.Name) and node.value in ("True", "False")
            )
            if name and literal and isinstance(value := reader.attempt(node, Frame(file)), int | float | str | DType):
                found[name] = value
    return found


def read_tuning(reader: Interpreter, file: PythonFile, function: cst.FunctionDef, names: list[str]) -> Tuning:
    tuning = Tuning()
    literals = _literal_keywords(reader, file, function, names)
    tuning.values = {name: (value, "as launched in this file") for name, value in literals.items()}
    for item, decorator in zip(function.decorators, reader.decorators(function, Frame(file)), strict=True):
        call = item.decorator if isinstance(item.decorator, cst.Call) else cst.Call(item.decorator)
        if decorator == External("triton.heuristics"):
            node = _argument(call, "values")
            rules = reader.attempt(node, Frame(file)) if node else MISSING
            tuning.heuristics |= rules if isinstance(rules, dict) else {}
        elif decorator == External("triton.autotune") or any(
            a.keyword and a.keyword.value == "configs" for a in call.args
        ):
            node = _argument(call, "configs")
            config = _first_config(reader, node, Frame(file)) if node else None
            known = {k: v for k, v in (config.values if config else {}).items() if v is not None}
            tuning.values |= {name: (value, "") for name, value in known.items()}
        elif decorator != External("triton.jit") and get_full_name_for_node(call.func) != "staticmethod":
            tuning.wrappers.append(" ".join(file.tree.code_for_node(call.func).split())[:60])
    for name, rule in tuning.heuristics.items():
        strings = descendants(rule.node) if isinstance(rule, Definition) else ()
        if any(isinstance(item, cst.SimpleString) and item.evaluated_value == name for item in strings):
            tuning.rereading.add(name)
    return tuning
