"""A table, and its layout for a terminal, for Markdown and for LaTeX."""

import dataclasses
import re
import textwrap
from collections.abc import Mapping, Sequence

from tabulate import tabulate

_LATEX = str.maketrans(
    {
        **{letter: "\\" + letter for letter in "{}$&#_%"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "…": r"\ldots{}",
        "†": r"$\dagger$",  # the text symbols may come as bitmaps, which publishers refuse
        "±": r"$\pm$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
    }
)


@dataclasses.dataclass(frozen=True)
class Cell:
    """A value and its standard deviation, as text."""

    text: str
    deviation: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.deviation}".strip()


@dataclasses.dataclass
class Table:
    """Rows of cells, each led by its name. `str` lays it out for a terminal."""

    title: str
    heads: list[str]
    rows: list[list[Cell]]
    notes: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        rows = [[str(cell) for cell in row] for row in self.rows]
        notes = [textwrap.fill(note, 100) for note in self.notes]
        return "\n".join([self.title, _laid_out(self.heads, rows, "plain"), *notes])

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Return the table with each cell that is a key of `names` replaced by its value."""
        rows = [
            [dataclasses.replace(cell, text=names.get(cell.text, cell.text)) for cell in row]
            for row in self.rows
        ]
        return dataclasses.replace(self, rows=rows)


def _laid_out(heads: list[str], rows: list[list[str]], style: str) -> str:
    """Return a table in one of tabulate's styles, with names on the left and values right."""
    alignment = ["left", *["right"] * (len(heads) - 1)]
    return tabulate(rows, heads, style, disable_numparse=True, colalign=alignment)


def markdown(tables: Sequence[Table]) -> str:
    """Return `tables` as GitHub's Markdown, with each column's best in bold."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    def shown(cell: Cell) -> str:
        text = f"**{escaped(cell.text)}**" if cell.is_best else escaped(cell.text)
        return f"{text} {cell.deviation}".strip()

    paragraphs = []
    for table in tables:
        rows = [[shown(cell) for cell in row] for row in table.rows]
        body = _laid_out([escaped(head) for head in table.heads], rows, "pipe")
        paragraphs += [f"## {escaped(table.title)}", body, *map(escaped, table.notes)]
    return "\n\n".join(paragraphs) + "\n"


def latex(tables: Sequence[Table]) -> str:
    """Return `tables` as floats for `\\input`, with each column's best in bold."""

    def escaped(text: str) -> str:
        return re.sub(r"-(?=-)", "-{}", text.translate(_LATEX))

    def shown(cell: Cell) -> str:
        text = re.sub(r"^-(?=\d)", "$-$", escaped(cell.text))
        # The braces keep a leading [ or * from becoming an argument of the line break before it.
        text = (
            rf"\textbf{{{text}}}" if cell.is_best else f"{{{text}}}" if text[:1] in "[*" else text
        )
        return rf"{text} {{\scriptsize {escaped(cell.deviation)}}}" if cell.deviation else text

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        lines += [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{escaped(' '.join([table.title + '.', *table.notes]))}}}",
            rf"\begin{{tabular}}{{l{'r' * len(table.heads[1:])}}}",
            r"\toprule",
            " & ".join(map(escaped, table.heads)) + r" \\",
            r"\midrule",
            *(" & ".join(map(shown, row)) + r" \\" for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)
