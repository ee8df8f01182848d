"""Write a homework sheet as Markdown or LaTeX. In both, matrices are LaTeX and words are text."""

import re
from collections.abc import Iterator
from typing import Any

from sdpa_cli.formatting import code_point, printable
from sdpa_cli.options import RenderOptions
from sdpa_cli.render.formats import Encoded
from sdpa_cli.types import blocks as b

_LATEX_TEXT = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {'"': r"\textquotedbl{}", "`": r"\textasciigrave{}", "-": "-{}", "[": "{[}", "*": "{*}"}
    | {"ᵀ": r"$^\top$", "ₖ": "$_k$", "√": r"$\surd$", "−": "$-$", "∞": r"$\infty$"}
    | {"→": r"$\to$", "↵": r"$\hookleftarrow$", "␣": r"\textvisiblespace{}", "×": r"${\times}$"}
)
_PDFLATEX_KNOWS = re.compile("[ -~¡-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž‘’“”„‹›–—…€]")
_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,graphicx,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}%(unknown)s
\else
  \usepackage{fontspec}
\fi
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt}
\renewcommand{\arraystretch}{%(stretch)s}
\raggedright
%% An equation, made smaller if it is wider than the page.
\newcommand{\fit}[1]{\sbox0{$\displaystyle #1$}%%
  \ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi}
\setlength{\lineskip}{8pt}
\begin{document}
"""
BLANK = r"\underline{\hphantom{0.0000}}"


def write(document: b.Document, options: RenderOptions, name: str) -> Encoded:
    writer = _Latex() if name == "tex" else _Markdown()
    subject = [b.Paragraph(document.subject, "faint")] if document.subject else []
    warnings = [b.Paragraph(printable(notice.text), "faint") for notice in document.notices]
    pieces = [writer.heading(document.title, 1)] if document.title else []
    pieces += _pieces(writer, b.Section([*subject, *document.blocks, *warnings]))
    return Encoded(writer.whole("\n\n".join(pieces) + "\n").encode())


def _pieces(writer: "_Markdown | _Latex", block: b.Block) -> Iterator[str]:
    match block:
        case b.Paragraph(text):
            yield writer.text(text)
        case b.Equation():
            yield writer.equation(block)
        case b.Table(columns, title=title):
            yield writer.text(f"{title}:")
            rows = zip(*([column.name, *column.texts] for column in columns), strict=True)
            yield writer.table([list(map(writer.text, row)) for row in rows])
        case b.Section(blocks) | b.Panels(blocks):
            if isinstance(block, b.Section) and block.title:
                yield writer.heading(block.title, 2)
            for inner in blocks:
                yield from _pieces(writer, inner)


def _matrix(equation: b.Equation, line_break: str) -> str:
    rows = (
        " & ".join(cell.replace("∞", r"\infty") or BLANK for cell in row) for row in equation.cells
    )
    return rf"\begin{{bmatrix}} {line_break.join(rows)} \end{{bmatrix}}"


class _Markdown:
    """Labels stay outside the formulas, since each viewer escapes text inside them differently."""

    def text(self, text: str) -> str:
        # An entity is text to every viewer, and can't start a formula or a link.
        return re.sub(r"[\\`*_<>\[\]&$#|~@]|:(?=\S)", lambda found: f"&#{ord(found[0])};", text)

    def heading(self, text: str, level: int) -> str:
        return f"{'#' * level} {self.text(text)}"

    def equation(self, equation: b.Equation) -> str:
        matrix = _matrix(equation, " \\\\\n")
        return f"$$\n{equation.left} = {matrix}\n$$"

    def table(self, rows: list[list[str]]) -> str:
        header, *body = rows
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["--:"] * len(header), *body))

    def whole(self, body: str) -> str:
        return body


class _Latex:
    def text(self, text: str) -> str:
        return text.translate(_LATEX_TEXT)

    def heading(self, text: str, level: int) -> str:
        return rf"\{'sub' * (level - 1)}section*{{{self.text(text)}}}"

    def equation(self, equation: b.Equation) -> str:
        names = r" \\ ".join(rf"\text{{{self.text(name)}}}" for name in equation.rows)
        labels = rf"\begin{{array}}{{r}} {names} \end{{array}}" if names else ""
        matrix = _matrix(equation, " \\\\\n  ")
        return f"\\fit{{{equation.left} = {labels}\n  {matrix}}}"

    def table(self, rows: list[list[str]]) -> str:
        header, *body = (" & ".join(row) + r" \\" for row in rows)
        lines = [rf"\begin{{tabular}}{{{'r' * len(rows[0])}}}", header, r"\hline", *body]
        return "\n".join([*lines, r"\end{tabular}"])

    def whole(self, body: str) -> str:
        """pdfLaTeX stops at a character that it has no font for, so it prints the code instead."""
        body = body.replace("bmatrix}}\n\n\\fit", "bmatrix}}\\qquad\n\\fit")  # side by side
        body = body.replace("\n\n\\fit", "\n\n\\nopagebreak\\fit")
        unknown = sorted(set(_PDFLATEX_KNOWS.sub("", body)) - {"\n"})
        declared = (
            rf"\DeclareUnicodeCharacter{{{ord(c):04X}}}{{[{code_point(c)}]}}" for c in unknown
        )
        settings: dict[str, Any] = {"unknown": "".join(f"\n  {line}" for line in declared)}
        settings["stretch"] = 1.6 if BLANK in body else 1.1  # room to write
        return f"{_PREAMBLE % settings}\n{body}\n\\end{{document}}\n"
