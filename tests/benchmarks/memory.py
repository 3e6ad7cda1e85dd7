"""The server's resident memory. Each measure yields lines of the report."""

import asyncio
import json
import time
from contextlib import suppress

import websockets
from asgiref.sync import sync_to_async

TURNS_A_THREAD = 5


async def idle(bench):
    """Memory for each of 2,000 idle sockets, and CPU for all of them"""
    count, seconds = bench.size(2000, 40), bench.size(5, 0.1)
    threads = await sync_to_async(bench.stored_threads)(count, 4)
    baseline = None
    with bench.serve("textbook", "kit", "kit with HTML") as contenders:
        for contender in contenders:
            await contender.warm_up()
            before = contender.megabytes()
            async with contender.clients(threads):
                started = contender.cpu_seconds()
                await asyncio.sleep(seconds)
                busy = (contender.cpu_seconds() - started) / seconds
                each = (contender.megabytes() - before) * 1000 / count
            baseline = baseline or each or 1
            yield f"{contender.name}: {each:.1f} kB, {each / baseline:.2f}×; {busy:.1%} of a core"


async def many_runs(bench):
    """Memory over 10,000 runs, five to a thread and a socket"""

    async def chat(kit, threads):
        for _ in range(threads):
            async with kit.clients([None]) as [client]:
                for _ in range(TURNS_A_THREAD):
                    await client.ask(20)

    step, at_once = bench.size(2000, 20), 4
    with bench.serve("kit") as [kit]:
        for done in range(step, bench.size(10_000, 40) + 1, step):
            threads = step // at_once // TURNS_A_THREAD
            await asyncio.gather(*(chat(kit, threads) for _ in range(at_once)))
            yield f"after {done:,} runs: {kit.megabytes():.1f} MB"


async def long_chat(bench):
    """Memory over 300 turns in a 10 MB thread with a window"""
    threads = await sync_to_async(bench.stored_threads)(1, bench.size(7200, 20), "windowed")
    step = bench.size(100, 1)
    with bench.serve("kit") as [kit]:
        async with kit.clients(threads) as [client]:
            for done in range(step, 3 * step + 1, step):
                peak = 0
                for _ in range(step):
                    await client.ask(5, 0.01)
                    peak = max(peak, kit.megabytes())
                yield f"up to turn {done}: at most {peak:.1f} MB"


async def flood(bench):
    """Memory while a client sends frames as fast as it can, and comes back when it is closed"""
    seconds = bench.size(8, 0.2)
    for name, padding in {"small frames": 0, "frames of 1 MB": 1_000_000}.items():
        frame = json.dumps({"type": "ping", "padding": "x" * padding})
        with bench.serve("kit") as [kit]:
            await kit.warm_up()
            yield f"{name}, before: {kit.megabytes():.1f} MB"
            sent = 0
            for step in range(1, 5):
                deadline, peak = time.monotonic() + seconds, 0
                while time.monotonic() < deadline:
                    async with kit.clients([None]) as [client]:
                        sent += await _send_until(deadline, client.socket, frame)
                        peak = max(peak, kit.megabytes())
                yield f"{name}, {sent:,} sent in {step * seconds:g} s: at most {peak:.1f} MB"


async def _send_until(deadline, socket, frame):
    sent = 0
    with suppress(websockets.ConnectionClosed, TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            while True:
                await socket.send(frame)
                sent += 1
                await asyncio.sleep(0)
    return sent


async def deaf(bench):
    """Memory while one long answer is written again and again, for a client that never reads"""
    tokens, seconds = bench.size(10_000, 100), bench.size(20, 0.1)
    with bench.serve("kit") as [kit]:
        await kit.warm_up()
        async with kit.clients([bench.new_thread()] * 2) as [reader, never_reads]:
            never_reads.socket.transport.pause_reading()
            await reader.ask(tokens)
            answers = 1
            for step in range(5):
                deadline = time.monotonic() + (seconds if step else 0)
                while time.monotonic() < deadline:
                    await reader.ask(tokens, replace=reader.last_prompt)
                    answers += 1
                ends = (c for c in kit.process.net_connections() if c.raddr)
                sockets = sum(end.laddr.port == kit.server.port for end in ends)
                state = f"{kit.megabytes():.1f} MB, {sockets} sockets open"
                yield f"after {step * seconds:g} s and {answers} answers: {state}"
