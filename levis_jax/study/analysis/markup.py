"""Numbers as they are printed, and text that stays text: in Matplotlib, LaTeX, Markdown and CSV."""

import functools
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from levis_jax._host.errors import warn
from levis_jax.study.analysis.statistics import Slope
from levis_jax.study.spelling import printable

_RAISED = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")
_LOWERED = {raised: plain for plain, raised in _RAISED.items()}
_MATHEMATICS = re.compile(r"((?<!\\)\$.*?(?<!\\)\$)")
_MATH_MARK = "\ud800"  # on both sides of each formula in a label. No valid text holds a lone surrogate.
_FORMULA_STARTS = ("=", "+", "-", "@")


def mathematical(label: str) -> str:
    """With each `$...$` marked as mathematics. In any other text, also joined to this, `$` is a dollar."""
    pieces = _MATHEMATICS.split(printable(label))
    return _MATH_MARK.join(x if index % 2 else x.replace(r"\$", "$") for index, x in enumerate(pieces))


def written(text: str, format: str) -> str:
    """On one line, for "latex", "markdown" or plain "text"."""
    escape: Any = {"latex": latex, "markdown": markdown}.get(format, str)
    pieces = printable(text).split(_MATH_MARK)
    joined = "".join(piece if index % 2 else escape(piece) for index, piece in enumerate(pieces))
    return " ".join(joined.split())


def literal(text: str, *, width: int = 64) -> str:
    """For Matplotlib, in lines of `width`. A leading `_` would hide it from a legend."""
    import matplotlib

    pieces = printable(text).split(_MATH_MARK)
    # Each formula is held as one word of about its printed length, so that no line ends inside it.
    held = ["\0" + "\1" * (len(piece) // 3) if index % 2 else piece for index, piece in enumerate(pieces)]
    lines = textwrap.wrap("".join(held), width, break_long_words=len(pieces) == 1)
    tex = matplotlib.rcParams["text.usetex"]
    shown = "\n".join(latex(line) if tex else line.replace("$", r"\$") for line in lines).replace("\1", "")
    for formula in pieces[1::2]:
        shown = shown.replace("\0", formula, 1)
    return f"\N{ZERO WIDTH SPACE}{shown}" if shown.startswith("_") else shown


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$~&])", r"\\\1", text)


def markdown_table(rows: Sequence[Sequence[str]], *, text_columns: int = 1) -> str:
    """From a heading and rows that are Markdown already. Columns after `text_columns` are flush right."""
    width = len(rows[0])
    rule = ["---" if place < text_columns else "---:" for place in range(width)]
    return "\n".join(
        f"| {' | '.join([*row, *[''] * (width - len(row))])} |" for row in [rows[0], rule, *rows[1:]]
    )


def typeset(
    heading: list[str], sections: list[list[list[str]]], key: str, format: str, above: Sequence[str] = ()
) -> str:
    """A "markdown" or booktabs table with its key below, from text that is in that format already.

    In LaTeX, a row of one entry spans all columns, and the lines `above` come before the heading.
    """
    if format == "markdown":
        return f"{markdown_table([heading, *(row for rows in sections for row in rows)])}\n\n{key}\n"
    lines = [rf"\begin{{tabular}}{{@{{}}l{'r' * (len(heading) - 1)}@{{}}}}", r"\toprule", *above]
    lines.append(" & ".join(heading) + r" \\")
    for rows in sections:
        lines.append(r"\midrule")
        for row in rows:
            whole = rf"\multicolumn{{{len(heading)}}}{{@{{}}l}}{{{row[0]}}}"
            lines.append((" & ".join(row) if len(row) > 1 else whole) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}", r"\par\smallskip", rf"{{\footnotesize {key}\par}}"]
    return "\n".join(lines) + "\n"


def latex(text: str) -> str:
    """ASCII that pdfLaTeX prints as `text`."""
    return _latex_encoder().unicode_to_latex(re.sub(r"\s", " ", text))


@functools.cache
def _latex_encoder() -> Any:
    from pylatexenc import latexencode

    def unknown(character: str) -> str:
        if character in "\0\1":
            return character
        warn(
            f"LaTeX has no command for {character!r}, which is written as its code point. Use another label."
        )
        return f"(U+{ord(character):04X})"

    own = {
        "[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+": lambda found: rf"\textsuperscript{{{found[0].translate(_LOWERED)}}}",
        "−": lambda _: "$-$",
        "±": lambda _: r"$\pm$",
        "×": lambda _: r"$\times$",
        "√": lambda _: r"$\surd$",
        r"\|": lambda _: r"\textbar{}",
        '"': lambda _: r'\texttt{"}',
        r"([-,'`])(?=\1)|[!?](?=`)": lambda found: found[0] + "{}",  # these would join into one sign
        r"^[\[*(]": lambda found: "{}" + found[0],  # and these would be an argument of the row before
    }
    rule = latexencode.UnicodeToLatexConversionRule(
        latexencode.RULE_REGEX, [(re.compile(pattern), change) for pattern, change in own.items()]
    )
    return latexencode.UnicodeToLatexEncoder(
        conversion_rules=[rule, "defaults"], unknown_char_policy=unknown, unknown_char_warning=False
    )


def spreadsheet(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def power(count: int) -> str:
    """A count, as 10⁵ if it is a power of ten."""
    zeros = len(str(count)) - 1
    return f"10{str(zeros).translate(_RAISED)}" if zeros > 1 and count == 10**zeros else f"{count:,}"


def plus_minus(mean: float, half: float = math.nan) -> str:
    """The interval to two digits, and the mean to the same place, or to at most six digits.

    A number without an interval gets three digits, or all of those before its point.
    """
    spread = half if math.isfinite(half) else 0.0
    if not math.isfinite(mean) or max(abs(mean), spread) == 0:
        return f"{mean + 0.0:g}"
    size = _exponent(max(abs(mean), spread), 6)
    place = max(_exponent(spread, 2) - 1, size - 5) if spread else size - 2
    shift = size if not -3 <= size < 6 else 0
    digits = max(shift - place, 0)
    # An interval that is finer than the last digit is rounded up to it.
    numbers = [mean, max(spread, 10.0**place)] if spread else [mean]
    text = " ± ".join(f"{round(x / 10.0**shift, digits) + 0.0:,.{digits}f}" for x in numbers)
    if shift:
        text = f"{f'({text})' if spread else text}×10{str(shift).translate(_RAISED)}"
    return text.replace("-", "−")


def slope_text(slope: Slope) -> str:
    """A fitted power to two decimals. Its interval is rounded up."""
    if math.isnan(slope.value):
        return "undefined"
    half = "" if math.isnan(slope.high) else f" ± {math.ceil(100 * (slope.high - slope.value)) / 100:.2f}"
    return f"{round(slope.value, 2) + 0:.2f}{half}".replace("-", "−")


def _exponent(number: float, digits: int) -> int:
    """Once it is rounded to so many digits."""
    return int(f"{number:.{digits - 1}e}".partition("e")[2])
