"""A worker that uses the kit, forks, and goes on in both processes. ``test_workers`` runs it."""

import faulthandler
import gc
import os
import sys

import django


def main():
    django.setup()
    from django.db import connection
    from pydantic_ai import Agent

    from conversation_kit import chat
    from tests.accounts.models import Account
    from tests.support import agents

    agents.under_test = agent = Agent("openai-chat:gpt-4o")
    seen = []

    def session():
        """The database's own name for this connection, which a silent reconnect would change."""
        function = {"postgresql": "pg_backend_pid()", "mysql": "connection_id()"}
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {function.get(connection.vendor, id(connection.connection))}")
            return cursor.fetchone()

    @agent.instructions
    def on_the_kits_thread():
        seen.append(session())
        return ""

    @agent.instructions
    async def on_asgirefs_thread():
        return str(await Account.objects.acount())

    chat.ask("parent", "Before")
    own = session()
    parents = {own, *seen}
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(40, exit=True)
        seen.clear()
        print("child:", chat.ask("child", "Hi").text)
        assert not parents & {session(), *seen}
        gc.collect()
        sys.exit()  # With finalizers, which could close the parent's connections.
    assert os.waitpid(child, 0)[1] == 0
    assert session() == own
    print("parent:", chat.ask("parent", "After").text)


if __name__ == "__main__":
    main()
