from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.capabilities import Instrumentation

from tests.support import agents


async def test_spans_carry_the_thread_and_the_user(connect, use_agent, user):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentation = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    use_agent(Agent(agents.model, capabilities=[instrumentation]))

    await (await connect()).ask("Hello")

    spans = exporter.get_finished_spans()
    assert [span.attributes["gen_ai.conversation.id"] for span in spans] == ["t", "t"]
    assert spans[-1].attributes["user.id"] == str(user.pk)
