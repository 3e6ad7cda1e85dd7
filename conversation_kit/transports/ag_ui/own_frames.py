"""The frames that the kit adds to AG-UI's. Their types are in lower case."""

from collections.abc import Sequence

from pydantic_core import to_json

from conversation_kit.broadcast.watcher import Waiting
from conversation_kit.exceptions import AlreadyDecided, FormRefused, Refused
from conversation_kit.runs import Handover, Queued, Snapshot
from conversation_kit.text.cleaning import clip, fix_surrogates

from . import encoder
from .encoder import Frame

PONG = {"type": "pong"}
#: What a waiting prompt takes in a frame besides its text.
WAITING_OVERHEAD_BYTES = 400


def thread(snapshot: Snapshot) -> Frame:
    frame: Frame = {
        "type": "thread",
        "id": snapshot.thread_id,
        "title": snapshot.title,
        "messages": encoder.messages(snapshot.page.entries, snapshot.thread_id),
        "older": snapshot.page.older,
        "interrupts": encoder.interrupts(snapshot.open_calls),
        "handover": snapshot.handover.state,
        **({"handoverName": name} if (name := snapshot.handover.name) else {}),
    }
    return _with_waiting(frame, snapshot.waiting)


def handover(now: Handover) -> Frame:
    return {"type": "handover", "state": now.state, "name": now.name}


def queue(waiting: Sequence[Waiting]) -> Frame:
    return _with_waiting({"type": "queue"}, waiting)


def title(text: str) -> Frame:
    return {"type": "title", "title": text}


def queued(answer: Queued) -> Frame:
    return {"type": "queued", "runId": answer.run_id}


def withdrawn(run_id: str) -> Frame:
    return {"type": "withdrawn", "runId": run_id}


def promoted(run_id: str) -> Frame:
    return {"type": "promoted", "runId": run_id}


def refused(refusal: Refused, run_id: str | None) -> Frame:
    message = fix_surrogates(str(refusal.message))[:2000]
    frame = {"type": "refused", "code": refusal.code, "message": message, "runId": run_id}
    if isinstance(refusal, FormRefused):
        return frame | {"errors": refusal.errors}
    return frame | {"decision": refusal.decision} if isinstance(refusal, AlreadyDecided) else frame


def _with_waiting(frame: Frame, waiting: Sequence[Waiting]) -> Frame:
    shown: list[Frame] = []
    if waiting:
        share = (encoder.MAX_FRAME_BYTES - len(to_json(frame))) // len(waiting)
        shown = [_waiting(prompt, max(share - WAITING_OVERHEAD_BYTES, 0)) for prompt in waiting]
    return frame | {"queued": shown}


def _waiting(waiting: Waiting, room: int) -> Frame:
    shown: Frame = {"runId": waiting.run_id, "prompt": clip(waiting.prompt, room)}
    if len(shown["prompt"]) < len(waiting.prompt):
        shown["clipped"] = True
    if waiting.file_count:
        shown["files"] = waiting.file_count
    return shown
