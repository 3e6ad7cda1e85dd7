"""A worker that uses the kit, forks, and goes on in both processes. ``test_workers`` runs it."""

import faulthandler
import gc
import os

import django


def main():
    django.setup()
    from django.db import connection
    from pydantic_ai import Agent

    from conversation_kit import chat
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

    chat.ask("parent", "Before")
    parents = set(seen)
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(40, exit=True)
        seen.clear()
        print("child:", chat.ask("child", "Hi").text, flush=True)
        gc.collect()  # Finalizers could close the parent's connections.
        os._exit(connection.vendor != "sqlite" and bool(parents & set(seen)))
    assert os.waitpid(child, 0)[1] == 0
    print("parent:", chat.ask("parent", "After").text)


if __name__ == "__main__":
    main()
