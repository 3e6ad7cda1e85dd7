"""The checker's own reading of a thread."""

from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart

from .checker import _check_calls, _labelled

STORED = {"tool_runs": ["a"], "approvals": [{"arguments": '{"label":"a"}', "decision": "approved"}]}


def refund(label, call_id):
    return ModelResponse([ToolCallPart("refund", f'{{"label":"{label}"}}', call_id)])


def result(call_id):
    return ModelRequest([ToolReturnPart("refund", "Done", call_id)])


def problems(*messages, **stored):
    return [kind for kind, _ in _check_calls(STORED | stored, _labelled(messages))]


def test_a_call_that_an_attempt_abandoned_is_not_taken_for_the_one_that_ran():
    assert problems(refund("a", "1"), result("1"), refund("a", "2")) == []
    assert problems(refund("a", "2"), approvals=[]) == ["call misrecorded", "ran unapproved"]


def test_a_result_belongs_to_the_latest_call_with_its_id():
    assert problems(refund("a", "1"), result("1"), refund("b", "1"), result("1")) == []
    assert problems(refund("a", "1"), refund("b", "1"), result("1")) == ["call misrecorded"]
