# SPDX-License-Identifier: Apache-2.0
"""Profiles one block of Python: which lines wait for the GPU, and what they wait for.

    with gpusampd.record() as r:
        train_for_a_while()
    print(r.text)

In a notebook, importing this module also adds the cell magic %%gpusampd.
"""

from ._magic import load_ipython_extension
from ._notebook import current_shell as _current_shell
from ._program import Error
from ._recording import Recording, record

__all__ = ["Error", "Recording", "load_ipython_extension", "record"]

if _current_shell() is not None:
    load_ipython_extension(_current_shell())
