# SPDX-License-Identifier: Apache-2.0
"""What IPython needs to show a report. Nothing here imports IPython."""

from __future__ import annotations

import html
import sys
from typing import Any


def current_shell() -> Any:
    """The IPython shell that is running this code, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def framed(page: str) -> str:
    """Without allow-same-origin, the page's scripts cannot reach the notebook or its server."""
    return (
        '<iframe title="gpusampd report" sandbox="allow-scripts" '
        'style="width: 100%; height: 720px; border: 0; resize: vertical" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )
