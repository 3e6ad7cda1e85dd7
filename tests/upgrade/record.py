"""Uses a real server of a release, kills it mid-run, and saves what it left in ``released/``.

    git worktree add ../release 247f9ae
    python tests/upgrade/record.py ../release

It imports that checkout, so it may use only what the release had.
"""

import asyncio
import base64
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CENTURY = 100 * 365 * 24 * 60 * 60
SETTINGS = {
    "SECRET_KEY": "upgrade",
    "SESSION_COOKIE_AGE": CENTURY,
    "CONVERSATION_KIT_AGENTS": {
        "default": "tests.support.agents.Scripted",
        "warehouse": "warehouse.agent",
    },
    "CONVERSATION_KIT_ALLOW_GUESTS": True,
    "CONVERSATION_KIT_RATE_LIMIT": None,
}


class Customer:
    """One browser, which uses the release's socket and routes."""

    def __init__(self, server, cookie):
        import httpx

        self.server, self.sockets = server, []
        self.http = httpx.Client(base_url=f"{server.url}/chat/", trust_env=False)
        if cookie:
            self.http.cookies.set(*cookie.split("="), domain="127.0.0.1")
        session = self.http.get("session/").json()
        self.http.headers[session["csrfHeader"]] = session["csrfToken"]
        self.cookie = f"sessionid={self.http.cookies['sessionid']}"

    async def open(self, thread_id, agent="default"):
        from tests.support.sockets import RemoteSocket

        self.sockets.append(socket := RemoteSocket())
        url = f"ws://127.0.0.1:{self.server.port}/ws/chat/{thread_id}/?agent={agent}"
        await socket.open(url, {"Cookie": self.cookie})
        socket.thread = await socket.receive()
        return socket

    def upload(self, name, data):
        return self.http.post("attachments/", files={"file": (name, data)}).json()["id"]

    def rate(self, thread_id, message, **verdict):
        path = f"threads/{thread_id}/messages/{message['id']}/feedback/"
        self.http.put(path, json=verdict).raise_for_status()

    async def sees(self, thread_id):
        ratings = self.http.get(f"threads/{thread_id}/messages/").json()["ratings"]
        return {"frame": (await self.open(thread_id)).thread, "ratings": ratings}


def interrupts_in(frames):
    return frames[-1]["outcome"]["interrupts"]


async def chat_in_every_way(customer):
    """Return the ids of the threads, on which no run is left live."""
    from tests.support.agents import call, fail, say, script, think, wait
    from tests.support.staffing import PNG

    socket = await customer.open("tools")
    await socket.ask("Grüße, 你好 😀\u2028and a second line", runId="first")
    await socket.ask(script(think("Who?"), call("whoami"), call("redacted"), call("private")))
    await socket.ask(script(call("picture", data=base64.b64encode(PNG).decode()), say("A dot.")))
    customer.http.patch("threads/tools/", json={"title": "Renamed"}).raise_for_status()

    socket = await customer.open("files")
    uploads = [customer.upload("notes.txt", "café\n".encode()), customer.upload("dot.png", PNG)]
    await socket.ask("Read these", attachments=uploads)

    socket = await customer.open("rated")
    await socket.ask("Kept question")
    await socket.ask("Misspelt teapto")
    messages = (await customer.open("rated")).thread["messages"]
    customer.rate("rated", messages[1], rating="up", comment="")
    customer.rate("rated", messages[3], rating="down", comment="Not what I meant")
    await socket.ask("Mended teapot", replace=messages[2]["id"])

    socket = await customer.open("cut-short")
    await socket.ask(script(say("Before the fault"), fail("the cause")))
    await socket.send({"prompt": script(say("Before the stop"), wait(600))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"type": "stop"})
    await socket.until()

    socket = await customer.open("decided")
    calls = call("refund", label="approved"), call("refund", label="denied")
    first, second = interrupts_in(await socket.ask(script(*calls)))
    await socket.answer(first, approved=True)
    await socket.answer(second, approved=False, reason="Too old")

    await (await customer.open("open")).ask(script(call("refund", label="open", amount=7)))

    socket = await customer.open("half-decided")
    calls = call("refund", label="early"), call("refund", label="late")
    first, _ = interrupts_in(await socket.ask(script(*calls)))
    await socket.answer(first, approved=True, editedArgs={"label": "edited", "amount": 2})

    await (await customer.open("deferred", "warehouse")).ask(script(call("count_stock")))

    await (await customer.open("deleted")).ask("Forget this")
    customer.http.delete("threads/deleted/").raise_for_status()
    return ["tools", "files", "rated", "cut-short", "decided", "open", "half-decided", "deferred"]


async def leave_runs_live(customer):
    """Return the ids of the threads, once each run's checkpoint holds all that it has done."""
    from tests.support.agents import call, say, script, think, wait

    socket = await customer.open("live-words")
    await socket.send({"prompt": script(think("Hmm"), say("Half an answer"), wait(600))})

    socket = await customer.open("live-tools")
    await socket.ask("An earlier turn")
    calls = call("record", label="done"), call("record", label="unknown", seconds=600)
    await socket.send({"prompt": script(say("Recording"), *calls)})

    socket = await customer.open("live-approved")
    [asked] = interrupts_in(await socket.ask(script(call("refund", label="cut", seconds=600))))
    entry = {"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}
    await socket.send({"resume": [entry]})

    socket = await customer.open("live-edit")
    await socket.ask("The first wording")
    question = (await customer.open("live-edit")).thread["messages"][0]
    await socket.send({"prompt": script(say("Anew"), wait(600)), "replace": question["id"]})

    await asyncio.sleep(4)
    return ["live-words", "live-tools", "live-approved", "live-edit"]


async def leave_work_waiting(customer):
    """Leave a prompt with a file, a submitted one, a post and a retry, and a handover."""
    from conversation_kit import chat, usage
    from tests.accounts.models import Account
    from tests.support.agents import call, say, script

    socket = await customer.open("waiting", "warehouse")
    steps = call("write_off"), say("Asking"), call("ask_supplier"), say("It is in stock.")
    assert (await socket.ask(script(*steps), retry=True, runId="retried"))[-1]["willRetry"]
    attachments = [customer.upload("list.txt", b"Two teapots")]
    await socket.send({"prompt": "Queued", "ifBusy": "queue", "attachments": attachments})
    await socket.until("queued")
    await chat.asubmit("waiting", "Submitted")
    staff = await Account.objects.acreate(email="agent@example.com", is_staff=True)
    await chat.apost("waiting", "Posted", by=staff, post_id="once")
    await usage.arecord(thread_id="waiting", model="embedder", input_tokens=1000, cost="0.25")

    socket = await customer.open("handed-over")
    await socket.ask("A person, please")
    await chat.atake_over("handed-over", by=staff)
    await chat.apost("handed-over", "Here I am", by=staff)


def folder():
    """Named after the release's last migration."""
    from django.db.migrations.loader import MigrationLoader

    [(_, name)] = MigrationLoader(None).graph.leaf_nodes("conversation_kit")
    return HERE / "released" / name[:4]


def save(path, data):
    text = json.dumps(data, indent=1, ensure_ascii=False, default=str)
    path.write_text(text + "\n", "utf-8")


def save_what_is_stored(media):
    from django.apps import apps
    from django.core.management import call_command

    names = ["accounts.Account", "accounts.ToolRun", "sessions.Session"]
    ours = apps.get_app_config("conversation_kit").get_models()
    models = [*map(apps.get_model, names), *(model for model in ours if not model._meta.proxy)]
    save(folder() / "database.json", {m._meta.label: list(m.objects.values()) for m in models})
    shutil.copytree(media, folder() / "media")
    call_command("export_threads", output=folder() / "export.jsonl")


def save_public_names():
    import public_names
    from django.contrib.auth.models import Permission

    from conversation_kit import checks, urls

    permissions = Permission.objects.filter(content_type__app_label="conversation_kit")
    api = {
        "names": {path: public_names.describe(path) for path in public_names.PATHS},
        "flags": {name: public_names.flags_of(name) for name in public_names.COMMANDS},
        "routes": {route.name: str(route.pattern) for route in urls.urlpatterns},
        "settings": sorted(checks.SETTINGS),
        "permissions": sorted(permissions.values_list("codename", flat=True)),
    }
    save(HERE / "released" / "api.json", api)


async def use_and_kill(server, cookie, media):
    customer, guest = Customer(server, cookie), Customer(server, None)
    await (await guest.open("guest")).ask("I have no account")
    settled = {name: await customer.sees(name) for name in await chat_in_every_way(customer)}
    if folder().name != "0001":  # That release has nothing that waits.
        await leave_work_waiting(customer)
        settled["handed-over"] = await customer.sees("handed-over")
    live = await leave_runs_live(customer)
    server.kill()
    await asyncio.to_thread(save_what_is_stored, media)

    # What the release itself makes of those runs, once their leases have lapsed.
    server.settings["CONVERSATION_KIT_LEASE_SECONDS"] = 3
    await asyncio.sleep(3)
    server.start()
    for name in live:
        await (await customer.open(name)).until("RUN_ERROR")
    recovered = {name: await customer.sees(name) for name in live}
    cookies = {"customer": customer.cookie, "guest": guest.cookie}
    save(folder() / "shown.json", {"cookies": cookies, "settled": settled, "recovered": recovered})


def main(checkout, scratch):
    sys.path.insert(0, checkout)
    os.environ |= {
        "PYTHONPATH": f"{checkout}{os.pathsep}{HERE}",
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "DATABASE_URL": f"sqlite:///{scratch}/db",
        "TEST_SERVER_SETTINGS": json.dumps(SETTINGS | {"MEDIA_ROOT": f"{scratch}/media"}),
    }
    import django
    from django.core.management import call_command

    django.setup()
    from tests.accounts.models import Account
    from tests.support.servers import Server
    from tests.support.sockets import session_cookie

    call_command("migrate", verbosity=0)
    shutil.rmtree(folder(), ignore_errors=True)
    folder().mkdir()
    if folder().name == "0002":
        save_public_names()
    cookie = session_cookie(Account.objects.create(email="customer@example.com"))
    server = Server(scratch / "log", **SETTINGS).start()
    try:
        asyncio.run(use_and_kill(server, cookie, scratch / "media"))
    finally:
        server.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(str(Path(sys.argv[1]).resolve()), Path(temporary))
