"""Where a thread's page opens: at a search's words, a rated answer or a run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from django.contrib.admin.views.main import SEARCH_VAR
from django.http import HttpRequest, QueryDict
from pydantic_ai.messages import ModelMessage, ModelRequest

from conversation_kit.exceptions import Refused
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.history.transcript import Entry
from conversation_kit.models import ArchivedTurn
from conversation_kit.search.terms import terms_of
from conversation_kit.search.words import best_match

#: In the page's address after one of its forms was sent. After a reply, it holds the reply's id.
SENT_VAR = "sent"


@dataclass(frozen=True, kw_only=True, slots=True)
class Sought:
    """What the link to a thread's page came for."""

    terms: Sequence[str] = ()
    message_id: str = ""
    run_key: str = ""

    @classmethod
    def by(cls, request: HttpRequest) -> Self:
        if request.method == "POST" or SENT_VAR in request.GET:
            return cls()  # What staff have just done is at the thread's end.
        # The list hands its query on, in the link to each thread.
        listing = QueryDict(request.GET.get("_changelist_filters"))
        terms: list[str] = []
        with suppress(Refused):
            terms = terms_of(listing.get(SEARCH_VAR, ""))
        message_id, run_key = request.GET.get("message", ""), request.GET.get("run", "")
        return cls(terms=terms, message_id=message_id, run_key=run_key)

    def __bool__(self) -> bool:
        return bool(self.terms or self.message_id or self.run_key)

    def among(self, entries: Sequence[Entry]) -> Entry | None:
        if self.message_id:
            return next((entry for entry in entries if entry.id == self.message_id), None)
        if self.run_key:
            return next((e for e in reversed(entries) if e.id.startswith(self.run_key)), None)
        return best_match(entries, self.terms)


def archived_entries(turn: ArchivedTurn) -> list[Entry]:
    """Return an archived turn's entries, under the ids that they had in the conversation."""
    return transcript.entries(archived_messages(turn), staff=True)


def archived_messages(turn: ArchivedTurn) -> list[ModelMessage]:
    # Padded, since a message that no run wrote is named by its index.
    padding: list[ModelMessage] = [ModelRequest([])] * turn.position
    return [*padding, *ParsedHistory.parse(turn.messages).messages]
