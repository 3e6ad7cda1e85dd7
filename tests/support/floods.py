"""Requests under the limit on bytes that are full of wrong items, each with its address."""

AG_UI, AI_SDK = "/chat/ag-ui/", "/chat/ai-sdk/"
FULL_FORM = {"threadId": "t", "runId": "r", "messages": []}
SHORT_FORM = {"threadId": "t", "prompt": "Hi"}
MANY, SOME = [{}] * 300_000, [{}] * 999
USER = {"id": "m", "role": "user"}


def _asked(*parts):
    return {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": p} for p in parts]}


FLOODS = {
    "messages": (AG_UI, FULL_FORM | {"messages": MANY}),
    "messages, as many as may be": (AG_UI, FULL_FORM | {"messages": MANY[:32_000]}),
    "resume": (AG_UI, SHORT_FORM | {"resume": MANY}),
    "attachments": (AG_UI, SHORT_FORM | {"attachments": MANY}),
    "results": (AG_UI, SHORT_FORM | {"results": MANY[:100_000]}),
    "tools": (AG_UI, FULL_FORM | {"tools": MANY}),
    "content": (AG_UI, FULL_FORM | {"messages": [USER | {"content": MANY[:100_000]}]}),
    "content, spread": (AG_UI, FULL_FORM | {"messages": [USER | {"content": SOME}] * 100}),
    "history": (AG_UI, SHORT_FORM | {"history": MANY}),
    "history, nested": (AG_UI, SHORT_FORM | {"history": [_asked(*[[0] * 999] * 100)]}),
    "history, spread": (AG_UI, SHORT_FORM | {"history": [_asked([0] * 999)] * 100}),
    "AI SDK messages": (AI_SDK, {"id": "t", "messages": MANY}),
    "AI SDK parts": (AI_SDK, {"id": "t", "messages": [USER | {"parts": MANY}]}),
    "AI SDK parts, spread": (AI_SDK, {"id": "t", "messages": [USER | {"parts": SOME}] * 100}),
}
