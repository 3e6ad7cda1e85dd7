from conversation_kit.runs import pacing
from tests.support.agents import hold, say, script
from tests.support.sockets import text_of, types_of


async def test_deltas_are_merged_but_the_first_words_do_not_wait(connect, gate, monkeypatch):
    monkeypatch.setattr(pacing, "INTERVAL", 3600)
    socket = await connect()

    await socket.send({"prompt": script(say("First"), hold(gate), say(" {n}", 50, 0.002))})
    assert text_of(await socket.until("TEXT_MESSAGE_CONTENT")) == "First"
    gate.touch()

    frames = await socket.until()
    assert text_of(frames) == "".join(f" {n}" for n in range(50))
    assert types_of(frames).count("TEXT_MESSAGE_CONTENT") <= 2


async def test_a_pause_in_the_model_holds_nothing_back(connect, gate):
    socket, text = await connect(), ""

    await socket.send({"prompt": script(say("{n}", 5, 0.002), hold(gate))})

    while len(text) < 5:
        text += text_of(await socket.until("TEXT_MESSAGE_CONTENT"))
    assert text == "01234"
