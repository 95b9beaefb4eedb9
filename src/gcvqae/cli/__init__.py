"""The command line. Each command imports what it needs when it is called, so that help appears at once."""

import atexit
import gc
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gcvqae.cli import deploying, experimenting, inspecting, querying, training
from gcvqae.errors import GcvqaeError, without_passwords


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A complaint about an argument repeats it, and it may be a URL."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(getattr(error, "message", None), str):
                vars(error)["message"] = without_passwords(vars(error)["message"])
            raise


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    training.demo,
    training.train,
    querying.recommend,
    experimenting.evaluate,
    querying.similar,
    querying.explain,
    querying.score,
    querying.audience,
    querying.together,
    inspecting.inspect,
    inspecting.models,
    training.update,
    training.forget,
    training.tune,
    experimenting.compare,
    experimenting.reproduce,
    deploying.serve,
    deploying.export,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _main(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """From a log of clicks, plays or purchases to evaluated, saved and served recommendations."""
    if version:
        import gcvqae

        print(gcvqae.__version__)
        raise typer.Exit


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    """In one line, with none of our source."""
    from gcvqae.io.text import say

    say(f"Warning: {message}")


def main() -> None:
    # NumPy's BLAS does little here, and its idle threads would spin on the cores that training needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(500_000)  # imports make about as many objects, and collecting them all along takes a sixth
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="gcvqae")
    except (GcvqaeError, OSError, MemoryError) as error:
        from gcvqae.io.text import printable

        message = "The machine ran out of memory." if isinstance(error, MemoryError) else str(error)
        sys.exit("Error: " + "\n".join(map(printable, message.splitlines())))
    finally:
        if "triton" not in sys.modules:  # which would report each of its frozen objects as a leak
            atexit.register(gc.freeze)  # or Python would go through all those objects once more
