"""The websocket behind `exec` and `port-forward`. `turnwell.channels` describes its messages."""

import asyncio
import json
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import Field

from turnwell import channels
from turnwell.documents import read_json
from turnwell.errors import Invalid, Refusal
from turnwell.schema import Flag, Spec, whole_number
from workloads.backends.protocol import BackendError, ExecSession
from workloads.gateway.access_watch import AccessWatch, Receive, Scope, Send, first_of, note_use
from workloads.gateway.tickets import EXEC, FORWARD, AccessTicket, Target
from workloads.specs.workloads import Command

E = TypeVar("E", bound=Spec)

MAX_JSON_MESSAGE = 2**20


class Start(Spec):
    command: Annotated[Command, Field(min_length=1)]
    tty: Flag = False


class Resize(Spec):
    columns: Annotated[int, whole_number(0, 65535)]
    rows: Annotated[int, whole_number(0, 65535)]


class ChannelSocket:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self.result: dict[str, Any] = {}

    async def serve(self) -> None:
        await self.receive()
        with suppress(OSError):  # the client has gone
            await self.send({"type": "websocket.accept"})
            try:
                ticket = dict(self.scope["headers"]).get(b"authorization", b"").decode("latin-1").rpartition(" ")[2]
                guard = AccessWatch(held := AccessTicket.opened(ticket, EXEC, FORWARD), self.scope)
                target = await guard.admit()
                await first_of(
                    self.execute(target, held) if held.purpose == EXEC else self.forward(target, held), guard.watch()
                )
            except Refusal as refusal:
                self.result = {"error": refusal.detail}
            except BackendError as error:
                self.result = {"error": f"The workload cannot be reached: {error}."}
            await self.say(channels.RESULT, json.dumps(self.result).encode())
            await self.send({"type": "websocket.close"})

    async def execute(self, target: Target, held: AccessTicket) -> None:
        heard, loop = self.messages(target), asyncio.get_running_loop()
        channel, data = await anext(heard, (b"", b""))
        start = _parsed(Start, data if channel == channels.START else b"")
        # A session blocks for as long as it likes, so it gets threads of its own: to read, to write and to close.
        threads = ThreadPoolExecutor(3, "exec")
        opening = threads.submit(target.backend.execute, target.plan, held.member, start.command, tty=start.tty)

        async def inwards(session: ExecSession) -> None:
            async for channel, data in heard:
                with suppress(BrokenPipeError):
                    if channel == channels.RESIZE:
                        size = _parsed(Resize, data)
                        await loop.run_in_executor(threads, session.resize, size.columns, size.rows)
                    elif channel == channels.INPUT:
                        await loop.run_in_executor(threads, *((session.send, data) if data else (session.end_input,)))

        async def outwards(session: ExecSession) -> None:
            output = session.output()
            while piece := await loop.run_in_executor(threads, next, output, None):
                await self.say(bytes([piece[0]]), piece[1])
                await note_use(target, is_deliberate=True)
            ended = session.exit_code is not None
            self.result = (
                {"exit_code": session.exit_code} if ended else {"error": "The connection to the workload broke."}
            )

        try:
            session = await asyncio.wrap_future(opening)
            await first_of(outwards(session), inwards(session))
        finally:
            threads.submit(lambda: opening.result().close())
            threads.shutdown(wait=False)

    async def forward(self, target: Target, held: AccessTicket) -> None:
        reader, writer = await asyncio.open_connection(
            sock=await target.backend.connect(target.plan, held.member, held.port)
        )

        async def inwards() -> None:
            async for _, data in self.messages(target):
                if data:
                    writer.write(data)
                else:
                    writer.write_eof()
                await writer.drain()

        async def outwards() -> None:
            while data := await reader.read(channels.CHUNK):
                await self.say(channels.OUTPUT, data)

        try:
            with suppress(OSError):
                await first_of(outwards(), inwards())
        finally:
            writer.close()

    async def messages(self, target: Target) -> AsyncIterator[tuple[bytes, bytes]]:
        while (message := await self.receive())["type"] == "websocket.receive":
            await note_use(target, is_deliberate=True)
            data = message.get("bytes") or b""
            yield data[:1], data[1:]

    async def say(self, channel: bytes, data: bytes) -> None:
        await self.send({"type": "websocket.send", "bytes": channel + data})


def _parsed(entry: type[E], data: bytes) -> E:
    try:
        message = read_json(data if len(data) <= MAX_JSON_MESSAGE else b"")
    except Invalid:
        kind, most = entry.__name__.upper(), MAX_JSON_MESSAGE // 2**20
        raise Invalid.at("", f"Expected a {kind} message, which holds JSON of up to {most} MiB.") from None
    return entry.parse(message)


Stream = ChannelSocket  # MOVED
