"""What the kit is measured against."""

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from pydantic_ai import AgentRunResultEvent
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)

from conversation_kit.models import Thread

from .model import agent, model


class Textbook(AsyncJsonWebsocketConsumer):
    """Load, validate, stream a frame a delta, save."""

    # It has no use for the site's channel layer, so it does not pay for a channel.
    channel_layer_alias = "none"

    async def connect(self):
        self.thread_id = self.scope["url_route"]["kwargs"]["thread_id"]
        self.user = self.scope["user"]
        if not self.user.is_authenticated:
            await self.close()
            return
        await self.accept()
        await self.send_json({"type": "thread"})

    async def receive_json(self, content):
        text = await self.load(content["prompt"])
        history = ModelMessagesTypeAdapter.validate_json(text) if text else None
        async with agent.run_stream_events(content["prompt"], message_history=history) as events:
            async for event in events:
                match event:
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=delta)):
                        await self.send_json({"type": "TEXT_MESSAGE_CONTENT", "delta": delta})
                    case PartStartEvent(part=TextPart(content=delta)):
                        await self.send_json({"type": "TEXT_MESSAGE_CONTENT", "delta": delta})
                    case AgentRunResultEvent(result=result):
                        await self.save(result.all_messages_json().decode())
        await self.send_json({"type": "RUN_FINISHED"})

    def thread(self):
        return Thread.objects.filter(pk=self.thread_id, owner=self.user)

    @database_sync_to_async
    def load(self, prompt):
        return self.thread().values_list("conversation", flat=True).first()

    @database_sync_to_async
    def save(self, text):
        if not self.thread().update(conversation=text):
            Thread.objects.create(pk=self.thread_id, owner=self.user, conversation=text)


class TextbookWithCommit(Textbook):
    """Commits a new thread's prompt before it runs, with one INSERT."""

    async def load(self, prompt):
        text = await super().load(prompt)
        create = database_sync_to_async(Thread.objects.create)
        await create(pk=self.thread_id, owner=self.user, title=prompt)
        return text


class Floor(Textbook):
    """The model's stream with nothing on top: no agent, no database, one frame at the end."""

    async def receive_json(self, content):
        request = ModelRequest.user_text_prompt(content["prompt"])
        async with model_request_stream(model, [request]) as stream:
            async for _ in stream:
                pass
        await self.send_json({"type": "TEXT_MESSAGE_CONTENT", "delta": stream.get().text})
        await self.send_json({"type": "RUN_FINISHED"})
