"""Telling from an exception, or from a last response, why there is no whole answer."""

from pydantic_ai import exceptions as ai
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart


class AtomicCallCut(Exception):
    """The database failed an atomic call. What it has noted says whether the call may run again."""


class Filtered(ai.ContentFilterError):
    """The provider took a request, and its filter ended the response before any output."""


# The first match counts, so subclasses come before their bases.
CAUSES: list[tuple[type[Exception], str]] = [
    (AtomicCallCut, "interrupted"),
    (ai.ModelQuotaExceededError, "model_misconfigured"),
    (ai.ModelRateLimitError, "model_rate_limited"),
    (ai.ModelContextWindowExceededError, "context_overflow"),
    (ai.ModelAuthenticationError, "model_misconfigured"),
    (ai.ModelNotFoundError, "model_misconfigured"),
    (ai.ModelRequestRejectedError, "model_rejected"),
    (ai.ModelConnectionError, "model_connection"),
    (ai.ModelRequestTimeout, "model_connection"),
    (ai.ModelEmptyResponseError, "empty_answer"),
    (ai.ModelAPIError, "model_unavailable"),
    (ai.ContentFilterError, "content_filter"),
    (ai.UsageLimitExceeded, "usage_limit"),
    (ai.OutputTokenLimitExceeded, "usage_limit"),
]

#: Causes that may be gone in a moment.
PASSING = frozenset(
    {"interrupted", "model_rate_limited", "model_connection", "model_unavailable", "empty_answer"}
)


def cause_of(error: BaseException) -> str:
    return next(
        (cause for kind, cause in CAUSES if isinstance(last_of(error), kind)), "agent_error"
    )


def retry_after(error: BaseException) -> float | None:
    """Return how many seconds the provider asks for, or ``None`` if no wait would help."""
    error = last_of(error)
    status = _unclassified_status(error)
    if status and status < 500 and status not in {408, 409, 429}:
        return None
    return getattr(error, "retry_after", None) or 0


def is_refusal(error: BaseException) -> bool:
    """Whether the provider turned a request down, and its messages may be why."""
    error = last_of(error)
    if isinstance(error, ai.ModelAuthenticationError | ai.ModelSchemaTooComplexError):
        return False
    is_rejected = isinstance(error, ai.ModelRequestRejectedError | Filtered)
    return is_rejected or _unclassified_status(error) in {400, 404, 413, 415, 422}


def has_output(response: ModelResponse) -> bool:
    return any(
        not isinstance(part, TextPart | ThinkingPart) or part.content.strip()
        for part in response.parts
    )


def is_filtered(response: ModelResponse) -> bool:
    """Whether this is a refusal that came with a status of 200."""
    return response.finish_reason == "content_filter" and not has_output(response)


def is_server_error(error: BaseException) -> bool:
    """Usually an outage. But it is also how llama.cpp and Ollama refuse an image."""
    return isinstance(last_of(error), ai.ModelServerError) or _unclassified_status(error) == 500


def fault_in(response: ModelResponse, output: object) -> str:
    """Return why an answer that the agent accepted is not whole, if it is not."""
    if response.finish_reason == "content_filter":
        return "content_filter"
    if response.finish_reason == "error":
        return "model_unavailable"
    if response.state == "incomplete" or _ends_unannounced(response):
        return "model_connection"
    is_blank = isinstance(output, str) and not output.strip() and output == response.text
    return "empty_answer" if is_blank else ""


def _ends_unannounced(response: ModelResponse) -> bool:
    """Whether a provider's stream ended without saying why. A model in Python has no address."""
    if not response.provider_url or "finish_reason" in (response.provider_details or {}):
        return False
    # For Chat Completions, Pydantic AI makes up "stop". Some servers do end with usage alone.
    return response.finish_reason is None or not response.usage.output_tokens


def _unclassified_status(error: BaseException) -> int | None:
    """Pydantic AI's classes decide. The status counts only where it has chosen none."""
    error = last_of(error)
    return error.status_code if type(error) is ai.ModelHTTPError and not error.in_stream else None


def last_of(error: BaseException) -> BaseException:
    """When every fallback model has failed, the last one's error counts."""
    return last_of(error.exceptions[-1]) if isinstance(error, BaseExceptionGroup) else error
