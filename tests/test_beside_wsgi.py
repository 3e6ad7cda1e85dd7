"""A site on gunicorn with chat servers beside it, behind nginx, all set up as the manual says."""

import asyncio
import itertools
import re
import subprocess
from contextlib import ExitStack, suppress
from copy import copy
from types import SimpleNamespace

import pytest
import websockets
from asgiref.sync import sync_to_async
from django.core.management import call_command
from playwright.async_api import expect

from conversation_kit import chat
from conversation_kit.models import Run
from tests.accounts.models import Account
from tests.faults.services import find_program
from tests.support.agents import call, hold, say, script
from tests.support.browser import ChatPage, chromium, sign_in
from tests.support.servers import ROOT, Server, free_port, wait_for_port
from tests.support.sockets import Closed, RemoteSocket, session_cookie
from tests.support.staffing import THREADS
from tests.support.stored import words_of

pytestmark = pytest.mark.services

MANUAL = (ROOT / "docs" / "deployment.md").read_text(encoding="utf-8")
FIX = "daphne conversation_kit.asgi:application"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    types { text/css css; text/javascript js; image/svg+xml svg; }
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include site.conf;
}
"""


def in_manual(pattern, changes):
    """Return the manual's text, with this test's addresses in place of its own."""
    text = re.search(pattern, MANUAL, re.DOTALL)[1]
    return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)


GUNICORN = "-m " + in_manual(
    r"\n(gunicorn .*?)\n",
    {
        "8000": "{port}",
        "mysite.wsgi": "--no-control-socket django.core.wsgi:get_wsgi_application()",
    },
)
DAPHNE = "-m " + in_manual(r"\n(daphne .*?)\n", {"8001": "{port}"})


def stop(process):
    process.terminate()
    process.wait(60)


@pytest.fixture
def site(hub, settings, tmp_path):
    """Only gunicorn and nginx are started. ``hub`` closes the test's own connections."""
    settings.STATIC_ROOT = tmp_path / "static"
    call_command("collectstatic", interactive=False, verbosity=0)
    live = {
        "DEBUG": False,
        "CONVERSATION_KIT_RATE_LIMIT": None,
        "ROOT_URLCONF": "tests.browser.site",
    }
    wsgi = Server(tmp_path / "gunicorn.log", GUNICORN, **live)
    chats = [Server(tmp_path / f"daphne-{n}.log", DAPHNE, **live) for n in range(2)]
    port, log = free_port(), tmp_path / "nginx.log"
    changes = {f":{8000 + n}": f":{server.port}" for n, server in enumerate([wsgi, *chats])}
    changes |= {"listen 80": f"listen 127.0.0.1:{port}", "/srv/mysite": str(tmp_path)}
    (tmp_path / "site.conf").write_text(in_manual(r"```nginx\n(.*?)```", changes))
    (tmp_path / "nginx.conf").write_text(NGINX)
    command = [find_program("nginx", folders=["usr/sbin"]), "-p", tmp_path, "-c", "nginx.conf"]

    with ExitStack() as stack:

        def start(server):
            stack.callback(stop, server.start().process)

        nginx = subprocess.Popen(
            [*command, "-e", "stderr"], stderr=stack.enter_context(log.open("w"))
        )
        stack.callback(stop, nginx)
        start(wsgi)
        wait_for_port(port, nginx)
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{port}", wsgi=wsgi, chats=chats, start=start, log=log
        )
    for server in tmp_path.glob("*.log"):
        print(server.name, server.read_text()[-3000:])


async def test_from_signing_in_to_an_approval_that_outlives_its_worker(site, user, staff, gate):
    for person in (user, staff):
        person.is_staff = True  # For the only login page there is.
        person.set_password("secret")
        await person.asave()

    async with chromium() as browser:

        async def open_as(person, path):
            page = await (await browser.new_context(base_url=site.url)).new_page()
            await page.goto(f"/admin/login/?next={path}")
            await sign_in(page, person.email, "secret")
            return page

        await asyncio.to_thread(site.start, site.chats[0])
        tab = await ChatPage(await open_as(user, "/chat/?thread=t")).connected()
        await tab.attach(**{"notes.txt": b"Some notes. " * 100_000})
        await expect(tab.element.get_by_role("progressbar")).to_have_count(0)
        await tab.ask("Read this")
        await expect(tab.answers).to_have_text("You said: Read this")
        await expect(tab.element.get_by_role("link", name="notes.txt")).to_be_visible()
        await tab.ask(script(call("refund", label="r", amount=500), hold(gate), say("Refunded.")))

        desk = await open_as(staff, f"{THREADS}t/change/")
        await desk.get_by_role("button", name="Approve").click()
        await expect(desk.get_by_text("The call was approved.")).to_be_visible()
        await asyncio.to_thread(stop, site.wsgi.process)
        gate.touch()

        await expect(tab.answers.last).to_have_text("Refunded.")
        await tab.idle()
    assert not await Run.objects.exclude(error_code="").aexists()


async def test_without_a_chat_server_the_cause_is_named(site, user):
    console = []
    async with chromium() as browser:
        context = await browser.new_context(base_url=site.url)
        context.on("console", lambda message: console.append(message.text))
        tab = ChatPage(await context.new_page())
        await tab.page.goto("/sign-in/?next=/host/given/")
        await expect(tab.problem).to_contain_text("chat server is not answering")  # 502s.

        alone = copy(site.chats[0])
        alone.command = GUNICORN
        await asyncio.to_thread(site.start, alone)
        await tab.page.reload()
        await tab.send("Anyone?")
        await expect(tab.problem).to_contain_text("chat server is not answering")
        refusal = await context.request.post("/chat/ag-ui/", data={"threadId": "u", "prompt": "Hi"})
        assert refusal.status == 503 and "ASGI server" in (await refusal.json())["message"]
        assert not await Run.objects.aexists()
        assert sum(FIX in line for line in console) == 2 and alone.log.read_text().count(FIX) == 1

        await asyncio.to_thread(stop, alone.process)
        await asyncio.to_thread(site.start, site.chats[1])
        await expect(tab.answers).to_have_text("You said: Anyone?")
        await expect(tab.problem).to_be_hidden()


async def keep_asking(url, thread_id, cookie, asked, finish):
    """Ask, and like the page send the same request again until it has been acknowledged."""
    for number in itertools.count():
        frame = {"prompt": f"Question {number}", "runId": f"r{number}", "ifBusy": "queue"}
        while not await is_acknowledged(url, thread_id, cookie, frame):
            await asyncio.sleep(0.2)
        asked.append(frame["prompt"])
        if finish.is_set():
            return
        await asyncio.sleep(0.5)


async def is_acknowledged(url, thread_id, cookie, frame):
    socket = RemoteSocket()
    try:
        await socket.open(f"ws{url[4:]}/ws/chat/{thread_id}/", {"Cookie": cookie, "Origin": url})
        try:
            await socket.send(frame)
            while (reply := await socket.receive()).get("runId") != frame["runId"]:
                pass
            if reply["type"] == "RUN_STARTED":
                with suppress(Closed):
                    await socket.until("RUN_FINISHED")
        finally:
            await socket.close()
    except (Closed, websockets.ConnectionClosed):
        return False
    assert reply.get("code") in {None, "duplicate", "unavailable"}, reply
    return reply.get("code") != "unavailable"


async def test_two_chat_servers_restart_in_turn_under_twenty_users(site):
    await asyncio.gather(*(asyncio.to_thread(site.start, server) for server in site.chats))
    asked, finish = {f"t{n}": [] for n in range(20)}, asyncio.Event()

    async def everyone_asks_again():
        before = {name: len(prompts) for name, prompts in asked.items()}
        while any(len(asked[name]) == count for name, count in before.items()):
            await asyncio.sleep(0.05)

    async with asyncio.timeout(100), asyncio.TaskGroup() as users:
        for name, prompts in asked.items():
            user = await Account.objects.acreate(email=f"{name}@example.com")
            cookie = await sync_to_async(session_cookie)(user)
            users.create_task(keep_asking(site.url, name, cookie, prompts, finish))
        await everyone_asks_again()
        for server in site.chats:
            await asyncio.to_thread(stop, server.process)
            await everyone_asks_again()
            await asyncio.to_thread(site.start, server)
        finish.set()

    async with asyncio.timeout(30):
        for name, prompts in asked.items():
            while len(messages := await chat.aget_messages(name)) < 2 * len(prompts):
                await asyncio.sleep(0.1)
            assert words_of(messages) == [w for p in prompts for w in (p, f"You said: {p}")]
    assert "no live upstreams" not in site.log.read_text()
