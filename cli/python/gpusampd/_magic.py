# SPDX-License-Identifier: Apache-2.0
"""The cell magic %%gpusampd. IPython is imported only once it is known to be running."""

from __future__ import annotations

import ast
import itertools
from types import CodeType
from typing import Any

from ._recording import record


def compile_cell(shell: Any, cell: str) -> tuple[CodeType, CodeType]:
    """The cell's statements and its closing expression, with the line numbers that it shows."""
    # IPython drops the magic's own line, and then the blank lines after it.
    blank = sum(1 for _ in itertools.takewhile(str.isspace, cell.splitlines(keepends=True)))
    source = "# %%gpusampd\n" + "\n" * blank + shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.displayhook.prompt_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        value = ast.Expression(tree.body.pop().value)
    else:
        value = ast.parse("None", mode="eval")
    return shell.compile(tree, name, "exec"), shell.compile(value, name, "eval")


def load_ipython_extension(shell: Any) -> None:
    """Adds %%gpusampd to a shell. `%load_ext gpusampd` calls this."""
    from IPython.core import error, magic

    @magic.no_var_expand
    def gpusampd(line: str, cell: str) -> Any:
        """Profiles the cell, and shows which of its lines wait for the GPU.

        `%%gpusampd NAME` also keeps the Recording, for NAME.report and NAME.save(path).
        """
        name = line.partition("#")[0].strip()
        if name and not name.isidentifier():
            raise error.UsageError(f"%%gpusampd takes only the name of a variable, not {name!r}")
        statements, value = compile_cell(shell, cell)
        recording = record()
        try:
            with recording:
                exec(statements, shell.user_global_ns, shell.user_ns)
                return eval(value, shell.user_global_ns, shell.user_ns)
        finally:
            if name:
                shell.user_ns[name] = recording

    # As in any cell, a closing semicolon hides the value. Old releases cannot do that.
    silenceable = getattr(magic, "output_can_be_silenced", lambda function: function)
    shell.register_magic_function(silenceable(gpusampd), "cell", "gpusampd")
