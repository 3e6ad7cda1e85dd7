"""The checker's own reading of a thread."""

from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart

from .checker import _check_calls


def test_a_call_that_an_attempt_abandoned_is_not_taken_for_the_one_that_ran():
    ran, abandoned = (ModelResponse([ToolCallPart("refund", {"label": "a"}, key)]) for key in "12")
    result = ModelRequest([ToolReturnPart("refund", "Done", "1")])
    stored = {"tool_runs": ["a"], "approvals": [{"tool_call_id": "1", "decision": "approved"}]}

    assert [*_check_calls(stored, [ran, result, abandoned])] == []
    assert [kind for kind, _ in _check_calls(stored, [abandoned])] == [
        "call misrecorded",
        "ran unapproved",
    ]
