"""The gRPC server: who may call, and on which address."""

from __future__ import annotations

import hmac
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Callable, Iterator

from boardfit_agent.calls import Call
from boardfit_agent.service import Service
from boardfit_core import failures, limits, transport, wire
from boardfit_core.errors import BoardfitError, InputError
from boardfit_core.transport import grpc


def start(service: Service, address: str, token: str, tls: tuple[bytes, bytes] | None) -> tuple[grpc.Server, int]:
    """Returns the running server and its port. `tls` is the private key and the certificate."""
    if tls is None and not transport.is_loopback(address):
        raise InputError(
            f"The agent will not listen on {address} without TLS.",
            cause="Beyond loopback, the token and the models would cross the network in the clear.",
            remedy="Give --certificate and --key, or listen on 127.0.0.1 and reach it with --ssh.",
        )
    server = grpc.server(
        ThreadPoolExecutor(limits.MAX_CALLS),
        handlers=[_Gate(service, token)],
        options=transport.OPTIONS,
        maximum_concurrent_rpcs=limits.MAX_CALLS,
    )
    try:
        if tls is None:
            port = server.add_insecure_port(address)
        else:
            port = server.add_secure_port(address, grpc.ssl_server_credentials([tls]))
    except RuntimeError as error:
        raise InputError(
            f"The agent could not listen on {address}.",
            cause="The port is in use or the address is not this machine's"
            + (", or the key does not go with the certificate." if tls else "."),
            remedy="Stop the other agent, or give another --listen.",
        ) from error
    server.start()
    return server, port


class _Gate(grpc.GenericRpcHandler):
    """Checks the token before a byte of the request is read."""

    def __init__(self, service: Service, token: str) -> None:
        self._expected = f"Bearer {token}".encode()
        unary, stream = grpc.unary_stream_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        methods: dict[str, tuple[Any, Any, Any]] = {
            "Describe": (unary, service.describe, wire.DescribeRequest),
            "Missing": (unary, service.missing, wire.Hashes),
            "Upload": (stream, service.upload, wire.Chunk),
            "Measure": (unary, service.measure, wire.MeasureRequest),
            "Run": (stream, service.run, wire.RunRequest),
        }
        self._handlers = {
            f"/{transport.SERVICE}/{name}": kind(
                partial(_serve, method), takes.FromString, wire.Event.SerializeToString
            )
            for name, (kind, method, takes) in methods.items()
        }

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler | None:
        given = dict(details.invocation_metadata or ()).get("authorization", "")
        if not hmac.compare_digest(given.encode(), self._expected):
            return grpc.stream_stream_rpc_method_handler(_refuse)
        return self._handlers.get(details.method)


def _refuse(_: object, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "The token is wrong or missing.")


def _serve(method: Callable[[Any, Call], None], request: Any, context: grpc.ServicerContext) -> Iterator[wire.Event]:
    call = Call()
    if not context.add_callback(call.cancelled.set):
        return
    try:
        yield from call.events(partial(method, request))
    except BoardfitError as error:
        failure = failures.to_message(error)
        context.set_trailing_metadata([(failures.TRAILER, failure.SerializeToString())])
        bad_input = isinstance(error, InputError)
        context.set_code(grpc.StatusCode.INVALID_ARGUMENT if bad_input else grpc.StatusCode.FAILED_PRECONDITION)
        context.set_details(failures.shortened(failure.fact, 200))
