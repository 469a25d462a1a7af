"""Send the agent a response that is already known: a recording's, a fault's or a canned one."""

from collections.abc import Callable
from http import HTTPStatus

import anyio
import h11

from spec27_host.formats import stream_pieces
from spec27_host.gateway import upstream
from spec27_host.gateway.exchange import Exchange, as_bytes, declares_a_stream
from spec27_host.gateway.peer import Peer
from spec27_host.gateway.traffic import Traffic
from spec27_host.records.traffic import Recorded

_REASONS = {status.value: status.phrase for status in HTTPStatus}
_POLL_SECONDS = 0.002
_MAX_WAIT_SECONDS = 2


async def wait_until(is_due: Callable[[bool], bool]) -> None:
    """Wait for an answer's place among others. A changed agent may never ask for those."""
    deadline = anyio.current_time() + _MAX_WAIT_SECONDS
    while not is_due(anyio.current_time() > deadline):
        await anyio.sleep(_POLL_SECONDS)


async def pause(client: Peer, seconds: float) -> bool:
    """Send what is queued, and wait. Returns False if the client hangs up meanwhile."""
    await client.flush()
    with anyio.move_on_after(seconds):
        await client.wait_for_hang_up()
        return False
    return True


def _is_slow(exchange: Exchange, answer: Recorded, traffic: Traffic) -> bool:
    """Whether an answer is to take as long as it did when it was recorded."""
    is_replayed = exchange.source == "recording" and traffic.earlier_turns is None
    least = traffic.plan.least_timeout
    may_time_out = least is not None and answer.seconds[1] >= least
    return may_time_out and is_replayed and answer.outcome == "complete"


async def play(client: Peer, exchange: Exchange, answer: Recorded, traffic: Traffic) -> None:
    """Send a known response to the agent, and end it in the way that the original ended."""
    is_complete, exchange.servers_seconds = answer.outcome == "complete", answer.seconds
    if _is_slow(exchange, answer, traffic) and not await pause(client, answer.seconds[0]):
        return
    if answer.status is not None:
        has_body = exchange.method != "HEAD" and answer.status not in (204, 304)
        headers = answer.response_headers.copy()
        is_stream = declares_a_stream(headers)
        if has_body and is_complete and not is_stream:
            headers.append(("content-length", str(len(answer.response))))
        exchange.status, exchange.response_headers = answer.status, headers
        raw, reason = as_bytes(headers), _REASONS.get(answer.status, "")
        client.queue(h11.Response(status_code=answer.status, headers=raw, reason=reason))
        if has_body and not await _play_body(client, exchange, answer, traffic, is_stream):
            return
    if is_complete:
        client.queue(h11.EndOfMessage())
    if answer.outcome in ("complete", "closed", "reset"):
        exchange.end(answer.outcome)
    await client.flush()
    if answer.outcome == "reset":
        upstream.reset_on_close(client.stream)
    elif answer.outcome == "unfinished":
        await client.wait_for_hang_up()


async def _play_body(
    client: Peer, exchange: Exchange, answer: Recorded, traffic: Traffic, is_stream: bool
) -> bool:
    """Send the body, holding back each line that must wait for a later request.

    Returns False if the client hung up before the end.
    """
    lines = answer.response.split(b"\n") if answer.waits else [answer.response]
    pieces = [line + b"\n" for line in lines[:-1]] + lines[-1:]
    if is_stream and not answer.waits and (stream := stream_pieces.split(answer.response)):
        pieces = stream.encoded()
    waits, (began, ended) = dict(answer.waits), answer.seconds
    gap = _is_slow(exchange, answer, traffic) * (ended - began) / max(len(pieces) - 1, 1)
    for number, piece in enumerate(pieces):
        while traffic.requests - exchange.number < waits.get(number, 0):
            if not await pause(client, _POLL_SECONDS):
                return False
        if gap > 0 and (number or len(pieces) == 1) and not await pause(client, gap):
            return False
        if piece:
            exchange.add_to_response(piece, traffic.requests)
            client.queue(h11.Data(piece))
    return True
