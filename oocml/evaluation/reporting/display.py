"""Results as HTML for notebooks. Everything that a user wrote is escaped here."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

import pandas as pd

_MOST_ROWS = 20


def number(value: float) -> str:
    """Four digits, but an amount such as 123,456 in full."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def folds_in_words(n: int) -> str:
    return "a single split" if n == 1 else f"{n} folds"


def page(title: str, table: pd.DataFrame, notes: Iterable[str], *, index: bool = True) -> str:
    shown = table.head(_MOST_ROWS) if index else table
    rest = [f"The first {len(shown)} of {len(table):,} rows."] * (len(shown) < len(table))
    body = shown.to_html(index=index, border=0, escape=True, float_format=number)
    footer = "".join(f"<div><small>{escape(note)}</small></div>" for note in (*rest, *notes))
    # The classes keep Jupyter from reading a $ in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{body}{footer}</div>'
