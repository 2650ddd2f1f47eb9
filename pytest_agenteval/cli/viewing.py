"""`view`: serves the run store to a browser on this machine."""

import contextlib
import socket
import threading
import webbrowser

import click
import uvicorn

from pytest_agenteval.cli.archive import Archive, archive_options
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.support.files import relative
from pytest_agenteval.viewer.app import create_app

USUAL_PORT = 7341


@click.command("view")
@archive_options
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"0 for any. By default {USUAL_PORT}, or any if that is taken."
)
@click.option("--no-open", is_flag=True, help="Only print the address.")
def view_command(config: str | None, db: str | None, port: int | None, no_open: bool) -> None:
    """Read, compare and review runs in a browser."""
    path = Archive(config, db).store_path
    with _listen([USUAL_PORT, 0] if port is None else [port]) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server = uvicorn.Server(uvicorn.Config(create_app(path), log_level="warning", ws="none", lifespan="off"))
        click.echo(f"Showing {relative(path)} at {url} (Ctrl-C to stop)")
        if not no_open:
            # A browser in the terminal would not return until it was closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])


def _listen(ports: list[int]) -> socket.socket:
    """Listen on the first of these ports that is free."""
    try:
        return socket.create_server(("127.0.0.1", ports[0]))
    except OSError as error:
        if ports[1:]:
            return _listen(ports[1:])
        raise EvalError(f"cannot listen on port {ports[0]}: {error.strerror}. Use --port 0 for any free one") from None
