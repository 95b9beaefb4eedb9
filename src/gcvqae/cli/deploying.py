"""Commands that put a saved model to work elsewhere."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from gcvqae.cli import arguments as args
from gcvqae.errors import GcvqaeError, require
from gcvqae.support.places import place_of


class Exported(StrEnum):
    item_vectors = "item-vectors"
    user_codes = "user-codes"


def serve(
    model: args.ModelFile,
    host: Annotated[str, Option(help="Any address but loopback needs a key in GCVQAE_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    root_path: Annotated[str, Option(help="The path under which a proxy shows the service, such as /shop.")] = "",
    cors_origin: Annotated[
        list[str] | None, Option(help="Let pages from this origin, such as https://shop.example, call it. Repeatable.")
    ] = None,
    keep_alive: Annotated[
        int, Option(min=1, max=3600, help="Seconds that a connection may stay idle, or take to send its headers.")
    ] = 5,
    deny: Annotated[
        str | None, Option(help="A file of items, or of users and items, never to list. Changes to it are followed.")
    ] = None,
    device: args.ScoringDevice = None,
    threads: args.Threads = None,
) -> None:
    """Serve a model over HTTP. Replacing the file swaps the model with no downtime."""
    for module in ("fastapi", "granian", "prometheus_client"):
        require(module, "serve")
    from gcvqae.serving.server import run_server

    run_server(
        place_of(model),
        host,
        port,
        root_path=root_path,
        cors_origins=cors_origin or [],
        keep_alive=keep_alive,
        deny=place_of(deny) if deny else None,
        device=device,
        threads=threads,
    )


def export(
    model: args.ModelFile,
    output: Annotated[
        str, Option("-o", "--output", help="FILE.onnx; FILE.gcvqae for a copy without histories; or a table's file.")
    ],
    what: Annotated[Exported | None, Option(help="Write a table: `item-vectors` or `user-codes`.")] = None,
) -> None:
    """Export a model as ONNX or without its histories, or export its item vectors or users' codes."""
    place = place_of(output)
    if not what and place.suffix not in (".onnx", ".gcvqae"):
        raise GcvqaeError("End the output's name with .onnx or .gcvqae, or add --what item-vectors or user-codes.")
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.io.files import check_output

    check_output(place, [place_of(model)])
    recommender = gcvqae.load(model)
    if what:
        (recommender.item_vectors() if what is Exported.item_vectors else recommender.user_codes()).write(place)
        terminal.say(f"Wrote {place}.")
    elif place.suffix == ".gcvqae":
        terminal.save(recommender, place, histories=False)
    else:
        terminal.say(f"Wrote {place}, and its item ids in {gcvqae.export_onnx(recommender, place)}.")
