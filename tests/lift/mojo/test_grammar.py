import ast
import random
import re

import pytest
import tree_sitter

from mojo_support import ROOT
from tilex.ir.errors import ToolchainError
from tilex.lift.mojo import grammar

EXAMPLE = re.compile(r"^=+\n(.*?)\n=+\n(.*?)\n-{3,}\n(.*?)(?=^=+\n|\Z)", re.M | re.S)
CORPUS = [
    pytest.param(*parts, id=parts[0].split("\n")[0])
    for path in sorted((ROOT / "grammars/mojo/test/corpus").glob("*.txt"))
    for parts in EXAMPLE.findall(path.read_text())
]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^"]


def parse(text):
    return tree_sitter.Parser(grammar.language()).parse(text.encode()).root_node


def test_the_corpus_is_found():
    assert len(CORPUS) >= 18


@pytest.mark.parametrize(("title", "text", "tree"), CORPUS)
def test_the_committed_parser_reads_the_corpus(title, text, tree):
    root = parse(text)
    assert root.has_error == (":error" in title)
    assert root.has_error or re.sub(r"\w+: ", "", str(root)).split() == tree.split()


def random_expression(choose, depth):
    if not depth:
        return choose.choice("abc")
    a, b, c = (random_expression(choose, choose.randrange(depth)) for _ in range(3))
    forms = [f"{a} {choose.choice(OPERATORS)} {b}"] * 6
    forms += [f"-{a}", f"~{a}", f"({a})", f"f({a})", f"g[{a}].h", f"({a} if {b} else {c})", f"(not {a} < {b} or {c})"]
    return choose.choice(forms)


def bracketed(node):
    """The text again, with every operation in parentheses."""
    text = " ".join(map(bracketed, node.children)) if node.children else node.text.decode()
    return (
        f"({text})"
        if node.is_named and node.type in ("binary", "unary", "not", "logical", "comparison", "conditional")
        else text
    )


def test_precedence_is_pythons():
    choose = random.Random(0)
    for text in (random_expression(choose, 6) for _ in range(500)):
        root = parse(text)
        assert not root.has_error, text
        assert ast.dump(ast.parse(bracketed(root))) == ast.dump(ast.parse(text)), text


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    for name, value in {"TILEX_CACHE": tmp_path, "PATH": tmp_path, "CC": "", "CXX": ""}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(ToolchainError, match="no C or C\\+\\+ compiler"):
        grammar.language.__wrapped__()


def test_a_cpp_compiler_is_enough(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEX_CACHE", str(tmp_path))
    monkeypatch.setenv("CC", "c++")
    assert not tree_sitter.Parser(grammar.language.__wrapped__()).parse(b"var x = 1\n").root_node.has_error
