"""The agent's command line."""

from __future__ import annotations

import argparse
import json
import os
import secrets
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from boardfit_core import limits
from boardfit_core.errors import BoardfitError, InputError


def main() -> None:
    try:
        _serve(_parser().parse_args())
    except (BoardfitError, OSError, ImportError) as error:
        sys.stderr.write(f"error: {error}\n")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="agent", description="Runs models for boardfit, and reports what it saw.")
    add = parser.add_argument
    add("--home", type=Path, default=Path("~/.cache/boardfit/agent"), help="for its token, models and engines")
    add("--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="loopback, unless there is a certificate")
    add("--token-file", type=Path, help="made if absent (default: HOME/token)")
    add("--certificate", type=Path, help="in PEM, for TLS")
    add("--key", type=Path, help="the certificate's private key, in PEM")
    add("--max-upload-mb", type=float, default=limits.MAX_UPLOAD_BYTES / 1e6, help="the largest file it takes")
    add("--max-store-mb", type=float, default=limits.MAX_STORE_BYTES / 1e6, help="the most that it keeps on disk")
    add("--owner", type=int, metavar="PID", help="read the token from standard input, and stop when that process ends")
    return parser


def _serve(arguments: argparse.Namespace) -> None:
    parent = os.getppid()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    # Ctrl-C reaches an owner's children too, and the owner decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN if arguments.owner else lambda *_: stop.set())
    if bool(arguments.certificate) != bool(arguments.key):
        raise InputError("--certificate and --key go together.")

    from boardfit_agent import server
    from boardfit_agent.service import Service
    from boardfit_agent.store import Store
    from boardfit_core.transport import TOKEN

    os.umask(0o077)
    home = arguments.home.expanduser().resolve()
    home.mkdir(parents=True, exist_ok=True)
    token = sys.stdin.readline().strip() if arguments.owner else _stored_token(arguments.token_file or home / "token")
    if not TOKEN.fullmatch(token):
        raise InputError("The token must be 16 to 512 printable ASCII characters.", remedy="Delete it for a new one.")
    tls = (arguments.key.read_bytes(), arguments.certificate.read_bytes()) if arguments.key else None
    service = Service(home, Store(home, int(arguments.max_upload_mb * 1e6), int(arguments.max_store_mb * 1e6)))

    running, port = server.start(service, arguments.listen, token, tls)
    sys.stdout.write(json.dumps({"port": port, "pid": os.getpid(), "build": service.build}) + "\n")
    sys.stdout.flush()
    # Not by the end of standard input: processes forked from the owner keep that open.
    while not stop.wait(0.5) and not (arguments.owner and _has_ended(arguments.owner, parent)):
        continue
    running.stop(grace=None).wait()


def _has_ended(owner: int, parent: int) -> bool:
    """The owner is the parent, unless a script that starts the interpreter stands between them."""
    try:
        os.kill(owner, 0)
    except OSError:
        return True
    return os.getppid() != parent


def _stored_token(path: Path) -> str:
    if not path.exists():
        # Linked into place whole, so that two agents starting at once read the same.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as new, suppress(FileExistsError):
            new.write(secrets.token_urlsafe(32) + "\n")
            new.flush()
            os.link(new.name, path)
    return path.read_text(encoding="utf-8-sig", errors="replace").strip()


if __name__ == "__main__":
    main()
