"""One connection to an agent, call by call. A link that drops or stalls raises `LinkLost`."""

import hashlib
import io
import math
import queue
import re
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from boardfit.devices.endpoint import Endpoint, Refused
from boardfit.spec import events
from boardfit.spec.files import sha256
from boardfit_core import failures, limits, transport, wire
from boardfit_core.errors import BoardfitError, DeviceError, InputError
from boardfit_core.transport import grpc

_WATCH_STEP_S = 0.25


class LinkLost(DeviceError):
    """The agent is gone or silent, which may pass."""


@dataclass(frozen=True)
class Blob:
    """Something for the agent's store."""

    sha256: str
    size_bytes: int
    source: Path | bytes

    @classmethod
    def of(cls, source: Path | bytes) -> Self:
        if isinstance(source, bytes):
            return cls(hashlib.sha256(source).hexdigest(), len(source), source)
        return cls(sha256(source), source.stat().st_size, source)

    def chunks(self) -> Iterator[wire.Chunk]:
        yield wire.Chunk(sha256=self.sha256, size_bytes=self.size_bytes)
        with io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb") as file:
            while data := file.read(transport.PIECE_BYTES):
                yield wire.Chunk(data=data)


class Client:
    def __init__(self, endpoint: Endpoint, name: str, stall_s: float) -> None:
        self._name, self._stall_s = name, stall_s
        self._closed = False
        self._metadata = [("authorization", f"Bearer {endpoint.token}")]
        # Without a pool of its own, a new channel would inherit an old one's back-off.
        options = [*transport.OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        if endpoint.certificate is None:
            self._channel = grpc.insecure_channel(endpoint.address, options)
        else:
            credentials = grpc.ssl_channel_credentials(endpoint.certificate)
            self._channel = grpc.secure_channel(endpoint.address, credentials, options)

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def describe(self, request: wire.DescribeRequest) -> wire.Description:
        (answer,) = self._answers("Describe", request, f"Asking {self._name} what it is")
        return wire.Description.FromString(answer)

    def send(self, blobs: Iterable[Blob]) -> None:
        """Upload those that the agent lacks."""
        by_hash = {blob.sha256: blob for blob in blobs}
        (answer,) = self._answers("Missing", wire.Hashes(sha256=by_hash), f"Asking {self._name} what it has")
        for lacking in wire.Hashes.FromString(answer).sha256:
            blob = by_hash[lacking]
            list(self._answers("Upload", blob.chunks(), f"Sending {blob.size_bytes / 1e6:.1f} MB to {self._name}"))

    def measure(self, request: wire.MeasureRequest) -> list[wire.Report]:
        answers = self._answers("Measure", request, f"Measuring on {self._name}")
        return [wire.Report.FromString(answer) for answer in answers]

    @contextmanager
    def opened(self, subject: wire.Subject, given: wire.Limits) -> Iterator[Callable[[wire.Batch], wire.Batch]]:
        """Yields a function from inputs to outputs. The model stays loaded on the device until the block ends."""
        requests: queue.SimpleQueue[wire.RunRequest | None] = queue.SimpleQueue()
        requests.put(wire.RunRequest(open=subject, limits=given))
        answers = transport.joined(pieces := self._pieces("Run", iter(requests.get, None), lambda _: None))

        def infer(batch: wire.Batch) -> wire.Batch:
            for piece in transport.pieces(batch.SerializeToString()):
                requests.put(wire.RunRequest(piece=piece))
            return wire.Batch.FromString(next(answers))

        with closing(pieces):
            try:
                yield infer
            finally:
                requests.put(None)

    def _answers(self, method: str, request: Any, title: str) -> list[bytes]:
        with events.progress(title) as report, closing(self._pieces(method, request, lambda p: report(0, p))) as pieces:
            return list(transport.joined(pieces))

    def _pieces(self, method: str, request: Any, on_phase: Callable[[str], None]) -> Generator[wire.Piece]:
        if self._closed:
            raise LinkLost(f"The link to {self._name} is closed.")
        kind = self._channel.stream_stream if isinstance(request, Iterator) else self._channel.unary_stream
        stub = kind(
            f"/{transport.SERVICE}/{method}", lambda message: message.SerializeToString(), wire.Event.FromString
        )
        call = stub(request, metadata=self._metadata)
        try:
            while True:
                with _watchdog(self._stall_s, call.cancel):
                    event = next(call, None)
                if event is None:
                    return
                if event.HasField("piece"):
                    yield event.piece
                else:
                    on_phase(event.heartbeat.phase)
        except grpc.RpcError as error:
            raise self._explained(error) from error
        finally:
            call.cancel()

    def _explained(self, error: Any) -> BoardfitError:
        trailer = dict(error.trailing_metadata() or ()).get(failures.TRAILER)
        if trailer is not None:
            return failures.to_error(wire.Failure.FromString(trailer))
        code, details = error.code(), error.details() or ""
        if code == grpc.StatusCode.UNAUTHENTICATED:
            return Refused(
                f"The agent of {self._name} refused the token.",
                remedy="Copy the file `token` from the agent's home folder to the profile's `token_file`.",
            )
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return Refused(f"What answers for {self._name} is not a boardfit agent.", remedy="Check its `address`.")
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            details = f"It takes {limits.MAX_CALLS} calls at once. {details}"
        elif code == grpc.StatusCode.CANCELLED and "Locally" in details:
            details = f"It sent no heartbeat for {self._stall_s:g} s."
        elif "Exception iterating requests" in details:
            return InputError(
                "A file could not be read while it was being sent.", remedy="Check that it is still there."
            )
        return LinkLost(
            f"The agent of {self._name} could not be reached.",
            cause=re.sub(r"^.*last error: \w+: (ipv\d:)?", "", details),
            remedy="Check that the device is up, that its agent runs, and that the profile says rightly where it is.",
        )


@contextmanager
def _watchdog(seconds: float, bark: Callable[[], object]) -> Iterator[None]:
    """Counts in steps and not by the clock, so that a host which was suspended does not blame the link."""
    done = threading.Event()

    def watch() -> None:
        if not any(done.wait(_WATCH_STEP_S) for _ in range(math.ceil(seconds / _WATCH_STEP_S))):
            bark()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
