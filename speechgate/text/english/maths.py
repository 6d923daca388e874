"""Powers, products, and the LaTeX that turns up in a language model's answers."""

import re

import regex

from speechgate.text.english import numbers

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_COMMANDS = {"times": "×", "cdot": "×", "div": "÷", "pm": "±", "sqrt": "square root of"}
_NAMED_POWERS = {"2": "squared", "3": "cubed"}
_TABLE = r"""
- minus, − minus, * times, × times, / over, < less than, > greater than, _ sub, \lt less than,
\gt greater than, \le less than or equal to, \leq less than or equal to, <= less than or equal to,
\ge greater than or equal to, \geq greater than or equal to, >= greater than or equal to,
\ne does not equal, \neq does not equal, != does not equal, ! factorial, \approx is approximately,
\infty infinity, \int integral, \prod product, \lim limit, \sin sine, \cos cosine, \tan tangent,
\ln natural log, \ldots and so on, \cdots and so on, \dots and so on, \rightarrow to
"""
_IN_FORMULAS: dict[str, str] = dict(re.findall(r"([^\s,]+) ([^,\n]+)", _TABLE))
"""A command that is not listed, such as \\alpha, is read by its name."""
_OPERATOR = re.compile(r"\\[A-Za-z]+|[<>!]=|[-−*×/<>_!]")
_LAYOUT = re.compile(
    r"\\(?:(?:left|right|q?quad|text\w*|math\w+|operatorname|boxed|displaystyle)\b|[ ,;:!\\])"
)
_FORMULA = re.compile(
    r"\$\$(?!\$)(?P<display>[^$]+)\$\$|\\[(\[](?P<bracketed>[^$]+?)\\[)\]]"
    r"|(?<![\w$])\$(?P<inline>[^$]+)\$(?!\.?\d)"
)
_RELATIONS = {sign: _IN_FORMULAS[sign] for sign in ("<", ">", "<=", ">=", "!=")} | {
    **dict.fromkeys("≤⩽≦", _IN_FORMULAS["<="]),
    **dict.fromkeys("≥⩾≧", _IN_FORMULAS[">="]),
    **dict.fromkeys(("≪", "<<"), "much less than"),
    **dict.fromkeys(("≫", ">>"), "much greater than"),
    **dict.fromkeys("≈≃≅", "approximately"),
    "≠": _IN_FORMULAS["!="],
    "+/-": "plus or minus",
}
_RELATION = regex.compile(
    r"[≤⩽≦≥⩾≧≪≫≈≃≅≠]|\+/-|(?<![<>=!-])(?:[<>]=|(?<=[ \d]|\b\w)!=)(?![=>])"
    r"|(?<![<>=-])(?:(?:<<?|>>?)(?= ?[-+−–~]?\p{Sc}?\.?\p{N}(?!\w*>(?! ?\d)))"
    r"|(?<=[\d%]|\b[a-z])(?<!<\w{1,40}|</\w{1,40})[<>](?=[a-z]\b(?!>)))"
)
"""Angle brackets compare only before a number or between variables, and not in List<T> or <1>."""
_AFTER_A_UNIT = r"(?<=(?:[\d /][cdkmnμµ]?m|[\d/] ?(?:in|ft|yd|mi)|\w/s))"
"""A square or a cube here is left to `measures`, which says "square meters"."""
_UNIT_POWER = regex.compile(rf"{_AFTER_A_UNIT}\^[23](?!\.?\d)")
_RAISED = regex.compile(rf"(?!{_AFTER_A_UNIT}[²³](?![⁰¹²³⁴-⁹]))(?<=[\w)])⁻?[⁰¹²³⁴-⁹]+")
_PROSE = re.compile(r"(?<![\\{A-Za-z])(?:[A-Za-z]{3,}|(?:or|to|in|at|of|is|US)\b)")


def formulas(text: str) -> str:
    at = 0
    while found := _FORMULA.search(text, at):
        body = found["inline"] or found["display"] or found["bracketed"]
        if re.search(r"\w", body) and (not found["inline"] or _is_formula(body)):
            text = text[: found.start()] + _formula(body) + text[found.end() :]
        # The sign that seemed to close a formula may open the next one.
        at = found.start() + 1
    text = re.sub(
        r"(?<![\w.])(\d+(?:\.\d+)?)[eE](?=[-+]?\d{1,2}\b)\+?(-?)0*(?=\d)", r"\1 × 10^\2", text
    )
    text = re.sub(r"(?<=[\d)]) \* (?=[\d(])", " × ", _commands(text))
    text = _UNIT_POWER.sub(lambda found: "²" if found[0] == "^2" else "³", text)
    text = _RAISED.sub(lambda found: "^" + found[0].translate(_SUPERSCRIPTS), text)
    return _RELATION.sub(lambda found: f" {_RELATIONS[found[0]]} ", _powers(text))


def _formula(body: str) -> str:
    body = re.sub(r"\^\{?\\circ\}?", " degrees ", _LAYOUT.sub(" ", body)).replace("{,}", ",")
    body = _powers(_commands(body))
    body = _OPERATOR.sub(lambda found: f" {_IN_FORMULAS.get(found[0], found[0])} ", body)
    # Spell the numbers here, or later rules would take 2m for meters and 1984 for a year.
    return numbers.plain(re.sub(r"[{}\\]", " ", body)).strip()


def _is_formula(body: str) -> bool:
    """Whether the dollar signs around `body` are LaTeX's, and do not belong to two prices."""
    if body[0].isalpha() or body[0] == "\\":
        return not body[-1].isspace() or bool(re.search(r"\\[a-z]|= ?\w.*$", body))
    if re.search(r"\\[a-z]|\^", body):
        return True
    padded = body != body.strip()
    complete = re.search(r"[\w)\]}!|%] ?$", body) and not _PROSE.search(body)
    return bool(complete and (not padded or re.search("[-+=<>×]", body)))


def _commands(text: str) -> str:
    group = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
    for _ in range(2):  # a fraction may hold another
        text = re.sub(rf"\\[dt]?frac{group}{group}", r" \1 over \2 ", text)
    names = "|".join(_COMMANDS)
    return re.sub(rf"\\({names})(?![A-Za-z])", lambda found: f" {_COMMANDS[found[1]]} ", text)


def _powers(text: str) -> str:
    def spoken(found: re.Match[str]) -> str:
        power = found[1] or found[2]
        return f" {_NAMED_POWERS.get(power) or 'to the power of ' + power}"

    return re.sub(r"(?<=[\w)}]) ?\^ ?(?:\{([^{}]+)\}|(-?\\?\w+))", spoken, text)
