"""The progress bar, which by default shows only in a terminal or a notebook."""

from __future__ import annotations

import sys
import time
from importlib.util import find_spec
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """One bar for a whole run, started afresh at each pass."""

    def __init__(self, progress: bool | str) -> None:
        self.in_notebook = _in_notebook()
        watched = self.in_notebook or bool(sys.stderr and sys.stderr.isatty())
        self.enabled = watched if progress == "auto" else bool(progress)
        self.shown_from = time.monotonic() + (_QUIET_SECONDS if progress == "auto" else 0)
        self.bar: Any = None
        self.label, self.total, self.done, self.unit = "", 0, 0, "rows"

    def begin(self, label: str, total: int, unit: str = "rows", done: int = 0) -> None:
        self.label, self.total, self.done, self.unit = label, total, done, unit
        if self.bar is not None:
            self.bar.set_description(label, refresh=False)
            self.bar.initial, self.bar.unit, self.bar.unit_scale = 0, f" {unit}", unit == "rows"
            self.bar.reset(total)
        if self.bar is not None and done:  # what was done before does not count in the speed
            self.bar.initial = self.bar.n = self.bar.last_print_n = done
            self.bar.refresh()
        self.reach(done)

    def count(self, done: int, total: int, unit: str) -> None:
        """Show the progress of work between passes, in a unit of its own."""
        if (self.total, self.unit) != (total, unit):
            self.begin(unit, total, unit, done)
        self.reach(done)

    def reach(self, done: int) -> None:
        self.done = done
        if self.bar is not None:
            self.bar.update(done - self.bar.n)
        elif self.enabled and time.monotonic() >= self.shown_from:
            self.bar = self._make_bar()

    def _make_bar(self) -> Any:
        if self.in_notebook and find_spec("ipywidgets"):
            from tqdm.notebook import tqdm
        else:
            from tqdm import tqdm
        threadless = type("Bar", (tqdm,), {"monitor_interval": 0})
        return threadless(
            desc=self.label,
            total=self.total,
            initial=self.done,
            unit=f" {self.unit}",
            unit_scale=self.unit == "rows",
        )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
