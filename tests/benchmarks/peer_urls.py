"""django-ag-ui with the same model, keeping its conversations in the same database."""

from django.urls import path
from django_ag_ui import AGUIServer, ToolRegistry
from django_spec_agents.contrib.store.default_conversation_store import DefaultConversationStore

from .model import SYSTEM_PROMPT, model

server = AGUIServer(
    ToolRegistry(),
    model=model,
    instructions=SYSTEM_PROMPT,
    conversation_store=DefaultConversationStore(),
    csrf_exempt=True,
)
urlpatterns = [path("agent/", server.urls)]
