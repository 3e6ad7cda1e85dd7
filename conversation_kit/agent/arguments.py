"""The arguments of a call that waits for approval: as they will run, and as they may be edited."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart

from conversation_kit.exceptions import Refused
from conversation_kit.models import Approval


def as_they_will_run(call: ToolCallPart, validated: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the model's arguments with the tool's defaults, and whatever validation changed."""
    sent = call.args_as_dict()
    if validated and len(validated) == 1 and not validated.keys() & sent.keys():
        [only] = validated.values()  # A tool whose one parameter is a model has its fields.
        validated = only if isinstance(only, dict) else validated
    if not validated or not sent.keys() <= validated.keys():
        return sent
    # A decimal comes back as a string, which the site's ``can_approve`` could not compare.
    same = {name: value for name, value in sent.items() if str(value) == str(validated[name])}
    return {**validated, **same}


def check_edit(approval: Approval, arguments: Mapping[str, Any]) -> None:
    """Refuse arguments that the tool would, which would spend the approval on a failure."""
    if not approval.arguments_schema:
        return
    # Imported here: it takes 50 ms, and few processes ever see an edit.
    from jsonschema import Draft202012Validator as Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    schema = json.loads(approval.arguments_schema)
    if "properties" in schema:  # Or a misspelt name would be dropped, and its default used.
        schema.setdefault("additionalProperties", False)
    # An empty registry, so that a reference in an MCP server's schema is never fetched.
    validator = Validator(schema, format_checker=Validator.FORMAT_CHECKER, registry=Registry())
    if error := best_match(validator.iter_errors(dict(arguments))):
        cause = ": ".join([*map(str, error.absolute_path), error.message])[:500]
        message = gettext("The tool does not take these arguments: %(cause)s.")
        raise Refused("invalid", message % {"cause": cause})


def with_edits(
    messages: Sequence[ModelMessage], calls: Sequence[Approval]
) -> tuple[int, ModelResponse] | None:
    """Return where the paused response is, and that response with the approvers' arguments."""
    edits = {call.tool_call_id: call.edited_arguments for call in calls if call.edited_arguments}
    for index in reversed(range(len(messages) if edits else 0)):
        if isinstance(response := messages[index], ModelResponse) and response.tool_calls:
            parts = [
                replace(part, args=edits[part.tool_call_id])
                if isinstance(part, ToolCallPart) and part.tool_call_id in edits
                else part
                for part in response.parts
            ]
            return index, replace(response, parts=parts)
    return None
