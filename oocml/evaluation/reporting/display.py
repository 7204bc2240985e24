"""Results as HTML for notebooks. Everything that a user wrote is escaped here."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

import pandas as pd

_MOST_ROWS = 20


def page(title: str, table: pd.DataFrame, notes: Iterable[str], *, index: bool = True) -> str:
    shown = table.head(_MOST_ROWS) if index else table
    rest = [f"The first {len(shown)} of {len(table):,} rows."] * (len(shown) < len(table))
    body = shown.to_html(index=index, border=0, escape=True, float_format="{:.4g}".format)
    footer = "".join(f"<div><small>{escape(note)}</small></div>" for note in (*rest, *notes))
    # The classes keep Jupyter from reading a $ in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{body}{footer}</div>'
