"""Searching the words of many threads."""

import random
import string
from itertools import accumulate

from asgiref.sync import sync_to_async
from django.db import connection
from django.urls import reverse
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

from conversation_kit import history
from conversation_kit.models import Passage, Thread
from conversation_kit.search import index
from tests.accounts.models import Account
from tests.support.sockets import session_cookie

from .clients import http_client
from .speed import _seconds_to_get, report

# As long as the turns of the other measures.
QUESTION_WORDS, ANSWER_WORDS, TURNS = 30, 250, 5
RARE = "Übergabe"


class Language:
    """Made-up words, a few of them short and common and most of them rare, as in a real one."""

    def __init__(self, size=30_000):
        self.random = random.Random(0)
        lengths = (min(2 + rank.bit_length() // 2, 9) for rank in range(size))
        self.words = ["".join(self.random.choices(string.ascii_lowercase, k=k)) for k in lengths]
        self.weights = list(accumulate(1 / rank for rank in range(1, size + 1)))

    def say(self, count):
        return " ".join(self.random.choices(self.words, cum_weights=self.weights, k=count))

    def conversation(self, last_word=""):
        messages = []
        for _ in range(TURNS):
            messages.append(ModelRequest([UserPromptPart(self.say(QUESTION_WORDS))]))
            messages.append(ModelResponse([TextPart(f"{self.say(ANSWER_WORDS)} {last_word}")]))
        return history.dump(messages)


async def search(bench):
    """A word search of threads of ten messages, 1,400 words each"""
    count, language = bench.size(100_000, 200), Language()
    staff = await Account.objects.acreate(email="s@example.com", is_staff=True, is_superuser=True)
    await sync_to_async(_fill)(bench.users, language, count)
    admin = reverse("admin:conversation_kit_thread_changelist")
    queries = {
        "a word of the oldest thread only": "ubergabe",
        "a word of about one thread in ten": language.words[1200],
        "a word of every thread": language.words[4],
        "two words": f"{language.words[1200]}+{language.words[300]}",
    }
    samples = {}
    with bench.serve("kit") as [kit]:

        async def time(cookie, path):
            async with http_client(cookie) as http:
                url = kit.server.url + path
                return [await _seconds_to_get(http, url) for _ in range(bench.size(4, 2))][1:]

        cookie = await sync_to_async(session_cookie)(staff)
        for name, query in queries.items():
            samples[f"admin, {count:,} threads, {name}"] = await time(cookie, f"{admin}?q={query}")
        sidebar = f"{reverse('conversation_kit:threads')}?q={language.words[1200]}"
        own = count // len(bench.users)
        samples[f"sidebar, an owner's {own:,} of them"] = await time(bench.cookies[0], sidebar)
    await sync_to_async(_empty)()
    for line in report(samples):
        yield line


def _empty():
    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {Thread._meta.db_table} CASCADE")


def _fill(users, language, count):
    """Make a hundredth of the threads as the kit does, and copy those in the database."""
    _empty()
    Thread.objects.create(pk="oldest", conversation=language.conversation(RARE))
    Thread.objects.bulk_create(
        Thread(
            pk=f"searched-{n}",
            owner=users[n % len(users)],
            title=language.say(12),
            conversation=language.conversation(),
        )
        for n in range(count // 100)
    )
    sum(index.rebuild(Thread.objects.all()))
    with connection.cursor() as cursor:
        for model, key in [(Thread, "id"), (Passage, "thread_id")]:
            fields = (field.column for field in model._meta.concrete_fields)
            others = ", ".join(f'"{name}"' for name in fields if name not in {"id", key})
            table = model._meta.db_table
            cursor.execute(
                f"INSERT INTO {table} ({key}, {others}) SELECT {key} || '-' || copy, {others}"
                f" FROM generate_series(1, 99) copy, {table} WHERE {key} <> 'oldest'"
            )
        cursor.execute("VACUUM ANALYZE")
