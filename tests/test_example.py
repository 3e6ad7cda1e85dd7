"""The example shop, started by the README's command."""

import asyncio
import subprocess
import sys

import httpx

from tests.support.example import clean_environment, serving
from tests.support.servers import ROOT, free_port
from tests.support.sockets import RemoteSocket, text_of


def sign_in(port, name):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        token = client.get("/accounts/login/").cookies["csrftoken"]
        form = {"username": name, "password": name, "csrfmiddlewaretoken": token}
        return f"sessionid={client.post('/accounts/login/', data=form).cookies['sessionid']}"


async def ask(port, cookie, prompt, thread_id="t", query=""):
    socket = RemoteSocket()
    await socket.open(f"ws://127.0.0.1:{port}/ws/chat/{thread_id}/{query}", {"Cookie": cookie})
    try:
        return await socket.ask(prompt)
    finally:
        await socket.close()


async def test_the_agent_knows_the_order_after_a_restart(tmp_path):
    port, log = free_port(), tmp_path / "demo.log"
    command = [sys.executable, "manage.py", "demo", "--port", str(port)]
    options = {"cwd": ROOT, "env": clean_environment(DATABASE_URL=f"sqlite:///{tmp_path}/db")}

    with serving(command, port, log, **options):
        customer = sign_in(port, "customer")
        assert "scripted model" in text_of(await ask(port, customer, "My order is A-1001"))
    assert f"http://127.0.0.1:{port}/chat/" in log.read_text()

    with serving(command, port, log, **options):
        assert "Leipzig" in text_of(await ask(port, customer, "Where is it?"))
        for number, customer_may in [("A-1002", True), ("A-1003", False)]:
            [interrupt] = (await ask(port, customer, f"Refund {number}"))[-1]["outcome"][
                "interrupts"
            ]
            assert interrupt["metadata"]["canApprove"] is customer_may
        about = await ask(port, customer, "Where is it?", "o", "?agent=order&subject=3")
        assert "Espresso machine" in text_of(about)
        job = [sys.executable, "manage.py", "send_order_update", "A-1003"]
        posted = await asyncio.to_thread(subprocess.check_output, job, text=True, **options)
        assert posted == "Posted in the chat o.\n"
        url = f"http://127.0.0.1:{port}/orders/A-1003/"
        async with httpx.AsyncClient(headers={"Cookie": customer}, trust_env=False) as client:
            page = await client.get(url)
        assert 'data-subject="3"' in page.text
        theirs = await ask(port, sign_in(port, "staff"), "Where is A-1001?", "other")
        assert "You have no order A-1001" in text_of(theirs)
