"""Threads to look at, and staff to look at them."""

import re
from pathlib import Path

from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission
from django.core.files.base import ContentFile
from django.test import Client
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

from conversation_kit import history
from conversation_kit.models import Attachment, Run, Thread
from conversation_kit.stores import get_store
from tests.accounts.models import Account

HISTORIES = sorted((Path(__file__).parents[1] / "histories").glob("*.json"))
THREADS = "/admin/conversation_kit/thread/"


def turn(question, answer="Noted."):
    return [ModelRequest([UserPromptPart(question)]), ModelResponse([TextPart(answer)])]


def save_thread(thread_id, conversation, owner=None, **fields):
    """Make a thread in the site's store, from messages or from text."""
    thread = Thread.objects.create(pk=thread_id, owner=owner, **fields)
    text = conversation if isinstance(conversation, str) else history.dump(conversation)
    async_to_sync(get_store().save)(thread_id, text)
    Thread.objects.filter(pk=thread_id).update(updated_at=thread.updated_at)
    return thread


def load_text(thread_id):
    return async_to_sync(get_store().load)(thread_id)


def add_run(thread, **fields):
    defaults = {"client_id": f"r{Run.objects.count()}", "agent": "default", "status": "finished"}
    return Run.objects.create(thread=thread, **defaults | fields)


def add_upload(owner, data=b"some bytes", name="notes.txt", media_type="text/plain", **fields):
    file = ContentFile(data, name=name)
    return Attachment.objects.create(
        owner=owner, name=name, media_type=media_type, size=len(data), file=file, **fields
    )


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def staff_with(*codenames):
    member = Account.objects.create(email=f"{'.'.join(codenames)}@staff.test", is_staff=True)
    member.user_permissions.set([Permission.objects.get(codename=name) for name in codenames])
    return signed_in(member)


def reads_conversations(queries):
    column = re.compile(r"[\"`](conversation|messages)[\"`]")
    return any(column.search(query["sql"]) for query in queries)
