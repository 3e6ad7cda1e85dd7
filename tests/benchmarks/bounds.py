"""What one request can cost a server, which runs under a cap on memory and time."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import psutil
from asgiref.sync import sync_to_async

from conversation_kit.models import Passage, Thread
from tests.accounts.models import Account
from tests.support.floods import FLOODS
from tests.support.sockets import session_cookie

from .clients import http_client
from .model import conversation

SPARE_BYTES = 1024**3
MOST_SECONDS = 120
CSRF_TOKEN = "a" * 32


async def refusals(bench):
    """CPU and added memory to refuse a request that is full of wrong items. At most 50 ms, 50 MB"""
    repeats = bench.size(10, 1)
    with bench.serve("kit") as [kit]:
        await kit.warm_up()
        async with http_client(bench.cookies[0]) as http:
            http.base_url = f"http://127.0.0.1:{kit.server.port}"
            http.headers["Content-Type"] = "application/json"
            await http.post("/chat/ag-ui/", content="{}")  # It imports the views.
            for name, (url, body) in FLOODS.items():
                text = json.dumps(body, separators=(",", ":"))
                async with _capped(kit) as cost:
                    for _ in range(repeats):
                        if (answer := await http.post(url, content=text)).status_code not in {
                            400,
                            413,
                        }:
                            raise RuntimeError(
                                f"{name} got {answer.status_code}: {answer.text:.200}"
                            )
                yield f"{name}: {cost.cpu / repeats * 1000:.0f} ms, {cost.megabytes:.0f} MB"
        kit.server.log.write_text("")  # Django has logged each refusal.


async def deletion(bench):
    """Added memory to delete a user with 10,000 threads of 70 kB in the admin. At most 50 MB"""
    owner = await sync_to_async(_user_with_threads)(bench.size(10_000, 20))
    staff = await Account.objects.acreate(email="a@example.com", is_staff=True, is_superuser=True)
    cookie = f"{await sync_to_async(session_cookie)(staff)}; csrftoken={CSRF_TOKEN}"
    with bench.serve("kit") as [kit]:
        await kit.warm_up()
        async with http_client(cookie) as http:
            http.base_url = f"http://127.0.0.1:{kit.server.port}/admin/accounts/account"
            await http.get(f"/{staff.pk}/delete/")  # It loads the admin.
            yes = {"post": "yes", "csrfmiddlewaretoken": CSRF_TOKEN}
            before = kit.megabytes()
            for step, method, data in [("the question", "GET", None), ("deleting", "POST", yes)]:
                async with _capped(kit, before) as cost:
                    response = await http.request(method, f"/{owner.pk}/delete/", data=data)
                if response.is_error:
                    raise RuntimeError(f"{step} failed with {response.status_code}.")
                yield f"{step}: {cost.megabytes:.0f} MB, {cost.cpu:.1f} s of CPU"
    if await Account.objects.filter(pk=owner.pk).aexists():
        raise RuntimeError("The user was not deleted.")


async def one_run(bench):
    """Added memory for an endless answer, and for a huge result: at most five times its size"""
    cases = {f"a result of {size} MB": str(size * bench.size(10**6, 1000)) for size in [50, 6]}
    limits = {"CONVERSATION_KIT_MAX_RUN_BYTES": 8000} if bench.quick else {}
    for name, prompt in (cases | {"a model that never stops": "Go on"}).items():
        warm, thread = await sync_to_async(bench.stored_threads)(2, 0, "flooding")
        with bench.serve("kit", **limits) as [kit]:
            async with kit.clients([warm, thread]) as [first, client]:
                await _last_frame(first, "1000")
                async with _capped(kit) as cost:
                    ended = await _last_frame(client, prompt)
                if (await _last_frame(client, "And?"))["type"] != "RUN_FINISHED":
                    raise RuntimeError(f"The thread did not go on after {name}.")
            kit.server.log.write_text("")  # The failure is logged.
        ending = ended.get("code", "finished")
        yield f"{name}: {cost.megabytes:.0f} MB, {cost.cpu:.1f} s of CPU, {ending}"


async def _last_frame(client, prompt):
    return [frame async for frame in client.frames(prompt)][-1]


def _user_with_threads(count):
    owner, text = Account.objects.create(email="leaving@example.com"), conversation(50)
    threads = [Thread(pk=f"leaving-{n}", owner=owner, conversation=text) for n in range(count)]
    Thread.objects.bulk_create(threads, 100)
    words = (Passage(thread=t, staff_only=False, text=text[:2000]) for t in threads * 3)
    Passage.objects.bulk_create(words, 1000)
    return owner


@asynccontextmanager
async def _capped(kit, before=None):
    most = kit.process.memory_info().vms + SPARE_BYTES
    kit.process.rlimit(psutil.RLIMIT_AS, (most, psutil.RLIM_INFINITY))
    cost, before, started = (
        SimpleNamespace(megabytes=0),
        before or kit.megabytes(),
        kit.cpu_seconds(),
    )

    async def watch():
        while True:
            cost.megabytes = max(cost.megabytes, kit.megabytes() - before)
            await asyncio.sleep(0.002)

    watching = asyncio.create_task(watch())
    try:
        async with asyncio.timeout(MOST_SECONDS):
            yield cost
    finally:
        watching.cancel()
    cost.cpu = kit.cpu_seconds() - started
