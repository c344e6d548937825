"""A file's text as today's compiler takes it. Lines keep their numbers."""

import re

#: Words that were renamed with no change of meaning.
_RENAMED = (
    (r"^(\s*)fn(?= +\w)", r"\1def"),
    (r"^(\s*)alias(?= +\w)", r"\1comptime"),
    (r"^[ \t]*@parameter[ \t]*\n([ \t]*)(?=(?:for|if)\b)", r"\n\1comptime "),
    (r"^(\s*from +)(?:std\.)?gpu\b", r"\1max.gpu"),
    (r"^(\s*from +)(?=(?:algorithm|bit|collections|math|memory|os|random|sys|testing|utils)\b)", r"\1std."),
    (r"^(\s*from +max\.gpu)\.(?=(?:warp|block|id)\b)", r"\1.primitives."),
    # An argument's origin used to be inferred.
    (r"(:\s*LayoutTensor\[\s*mut\s*=\s*True,\s*[\w.]+,\s*[\w.]+)(?=,?\s*\]\s*[,)])", r"\1, MutAnyOrigin"),
    (r"(:\s*LayoutTensor\[\s*mut\s*=\s*False,\s*[\w.]+,\s*[\w.]+)(?=,?\s*\]\s*[,)])", r"\1, ImmutAnyOrigin"),
)


def without_main(text: str) -> str:
    """The build has a `main` of its own."""
    return re.sub(r"^(def|fn) +main\b", r"\1 tilex_main", text, flags=re.M)


def modernised(text: str) -> str:
    for old, new in _RENAMED:
        text = re.sub(old, new, text, flags=re.M)
    return text
