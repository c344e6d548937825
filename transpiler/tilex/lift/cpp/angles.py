"""Tells the `<` that opens template arguments from the one that compares."""

from collections.abc import Callable, Mapping, Sequence

from tilex.ir.errors import InputError
from tilex.lift.cpp.preprocess import Token

MAX_ANGLES = 200
_ALWAYS = frozenset({"template", "static_cast", "reinterpret_cast", "const_cast"})
_LOOSE_OPERATORS = frozenset({"&&", "||", "?", "&", "|", "^", "==", "!="})
_ENDS = frozenset({"", ";", "}", ")", "]"})
_PREFIXES = frozenset({"(", "-", "+", "*", "&", "!", "~", "++", "--"})


class Angles:
    """Every `>>` comes as two tokens; `halves` has the position of each first one."""

    def __init__(
        self,
        tokens: Sequence[Token],
        values: Sequence[str],
        partners: Mapping[int, int],
        halves: set[int],
        is_type: Callable[[str], bool],
        is_variable: Callable[[str], bool],
        library: frozenset[str],
    ) -> None:
        self.tokens, self.values, self.partners, self.halves = tokens, values, partners, halves
        self.is_type, self.is_variable = is_type, is_variable
        self._ends: dict[int, int | None] = {}
        #: The name that each `template <...>` so far declares.
        self.templates = set(library)

    def note_template(self, end: int) -> None:
        """Learn the name of the template whose parameters end here."""
        at = end + 1
        while self.values[at] not in ("", "(", "{", "=", ";", ":"):
            is_opener = self.values[at] == "<" and self.values[at - 1] != "operator"
            at = ((self._end(at) if is_opener else self.partners.get(at)) or at) + 1
            if self.values[at - 1] in ("__attribute__", "decltype") and self.values[at] == "(":
                at = self.partners[at] + 1
        self.templates.add(self.values[at - 1])

    def _is_name(self, position: int) -> bool:
        return 0 <= position < len(self.tokens) and self.tokens[position].type == "CPP_ID"

    def _is_template(self, position: int) -> bool | None:
        """Whether what stands before this `<` is a template, or None if its name is unknown."""
        name, before = self.values[position - 1], self.values[position - 2]
        if name in _ALWAYS or before == "template" or self.values[position - 3 : position] == ["operator", "(", ")"]:
            return True
        if not self._is_name(position - 1) or name == "operator":
            return False
        if before not in ("::", ".", "->") and self.is_variable(name):
            return False
        return True if name in self.templates or self.is_type(name) else None

    def _starts_with_type(self, position: int) -> bool:
        return self.values[position + 1] == ">" or (
            self.is_type(self.values[position + 1]) and self.values[position + 2] != "("
        )

    def _end(self, position: int, depth: int = 0) -> int | None:
        """The `>` that would close template arguments opened here."""
        if position in self._ends:
            return self._ends[position]
        if depth > MAX_ANGLES:
            raise InputError(f"templates nest deeper than the limit of {MAX_ANGLES}", self.tokens[position].loc)
        at = position + 1
        while (value := self.values[at]) != ">" and value not in _ENDS:
            if value == "<":
                known = self._is_template(at)
                if known or (known is None and self._starts_with_type(at)):
                    at = self._end(at, depth + 1) or at
            at = self.partners.get(at, at) + 1
        self._ends[position] = at if value == ">" else None
        return self._ends[position]

    def closer(self, position: int, *, in_angles: bool = True, in_call: bool = False) -> int | None:
        """The `>` that closes this `<`, unless it compares."""
        known = self._is_template(position)
        end = None if known is False else self._end(position)
        if end is None or (end in self.halves and not in_angles):
            return None
        after = self.values[end + 1]
        starts_operand = after in _PREFIXES or after[:1].isalnum() or after[:1] == "_"
        if self.values[position - 1] in _ALWAYS or self.is_type(self.values[position - 1]):
            return end
        if not starts_operand:
            return end if known or not in_angles or self._starts_with_type(position) else None
        if self._starts_with_type(position) or (known and not (in_call and after not in _PREFIXES)):
            return end
        is_loose = not _LOOSE_OPERATORS.isdisjoint(self.values[position + 1 : end])
        return None if is_loose or (in_call and after != "(") else end
