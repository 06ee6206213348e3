"""A fitted estimator in a notebook."""

import html
import math
from typing import Any

_MOST_TERMS = 25


def _text(value: Any) -> str:
    """MathJax leaves a code element alone."""
    text = str(value)
    return f"<code>{html.escape(text if len(text) <= 200 else text[:199] + '…')}</code>"


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def _table(table: dict[str, Any], kept: int) -> str:
    """The first terms, and the last `kept` whatever the length."""
    terms = [row for row in zip(*table.values()) if row[0] != "noise" or not all(map(math.isnan, row[1:]))]
    lines = [
        f'<tr><td style="text-align:left">{_text(term)}</td>{"".join(f"<td>{_number(x)}</td>" for x in cells)}</tr>'
        for term, *cells in terms
    ]
    kept -= len(table["term"]) - len(terms)
    if (hidden := len(lines) - kept - _MOST_TERMS) > 1:
        note = f'<tr><td colspan="{len(table)}" style="text-align:left">{hidden:,} more in population_table()</td></tr>'
        lines[_MOST_TERMS : _MOST_TERMS + hidden] = [note]
    head = "".join(f"<th>{name}</th>" for name in table)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"


def summary_html(title: str, facts: dict[str, Any], tables: dict[Any, dict[str, Any]], kept: int) -> str:
    """`tables` has the population's table of each class, or one under None. Its last `kept` rows always show."""
    shown = (f"{name}: <b>{_number(value) if isinstance(value, float) else value}</b>" for name, value in facts.items())
    parts = [f"<p>{_text(title)}</p>", f"<p>{' · '.join(shown)}</p>"]
    for label, table in tables.items():
        body = _table(table, kept)
        parts.append(body if label is None else f"<details><summary>class {_text(label)}</summary>{body}</details>")
    parts.append("<p><small>The population, with 95% intervals. sd is the spread between tasks or levels.</small></p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
