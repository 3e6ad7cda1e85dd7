"""An agent whose tools show cards, sources, downloads and progress."""

import asyncio
import time
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, RunContext, Tool, ToolFailed, ToolReturn

from conversation_kit.ui import Card, Download, Source, progress

from . import agents

INVOICE = b"%PDF-1.7 secret invoice"
POLICY = Source(title="Returns policy", url="/help/returns/", excerpt="Within 30 days.")


def order_card(number="A-1"):
    data = {
        "number": number,
        "due": date(2026, 3, 1),
        "at": time_of_day(9, 30),
        "packed": datetime.fromisoformat("2026-02-27T12:00+02:00"),
        "lines": [{"item": "Teapot", "price": Decimal("38.5")}, {"item": "Lid", "price": 2}],
    }
    return Card("cards/order.html", data)


def order(number: str = "A-1"):
    shown = [order_card(number), POLICY, Download("Rechnung März.pdf", INVOICE)]
    return ToolReturn("shipped", metadata=shown)


def search(sources: list[list[str]]):
    return ToolReturn("found", metadata=[Source(*fields) for fields in sources])


def missing():
    raise ToolFailed("There is no such order.")


def count(ctx: RunContext, gate: str, to: int = 1):
    for number in range(1, to + 1):
        progress(ctx, f"Counted <{number}>")
    while not Path(gate).exists():
        time.sleep(0.02)
    return "counted"


async def acount(ctx: RunContext, gate: str, to: int = 1):
    for number in range(1, to + 1):
        progress(ctx, f"Counted <{number}>")
        await asyncio.sleep(0)
    while not Path(gate).exists():
        await asyncio.sleep(0.02)
    return "counted"


def activities_in(frames):
    """From events or stored messages: each activity's id, kind and content."""
    return [
        (f.get("id") or f["messageId"], f["activityType"].split(".")[1], f["content"])
        for f in frames
        if "activityType" in f
    ]


agent = Agent(
    agents.model,
    tools=[
        *[order, search, missing, count, acount],
        Tool(order, name="redacted", ui_visibility="redacted"),
        Tool(order, name="private", ui_visibility="private"),
        Tool(order, name="approved", requires_approval=True),
        Tool(count, name="private_count", ui_visibility="private"),
    ],
)


class Verdict(BaseModel):
    refund: bool


judge = Agent(agents.model, output_type=Verdict)
