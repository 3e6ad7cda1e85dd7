"""Telling from an exception, or from a last response, why there is no whole answer."""

from pydantic_ai import exceptions as ai
from pydantic_ai.messages import ModelResponse

# The first match counts, so subclasses come before their bases.
CAUSES: list[tuple[type[Exception], str]] = [
    (ai.ModelQuotaExceededError, "model_misconfigured"),
    (ai.ModelRateLimitError, "model_rate_limited"),
    (ai.ModelContextWindowExceededError, "context_overflow"),
    (ai.ModelAuthenticationError, "model_misconfigured"),
    (ai.ModelNotFoundError, "model_misconfigured"),
    (ai.ModelRequestRejectedError, "model_rejected"),
    (ai.ModelConnectionError, "model_connection"),
    (ai.ModelEmptyResponseError, "empty_answer"),
    (ai.ModelAPIError, "model_unavailable"),
    (ai.ContentFilterError, "content_filter"),
    (ai.UsageLimitExceeded, "usage_limit"),
    (ai.OutputTokenLimitExceeded, "usage_limit"),
]

#: Causes that may lie in the prompt.
REJECTIONS = frozenset({"model_rejected", "context_overflow"})
#: Causes that may be gone in a moment.
PASSING = frozenset({"interrupted", "model_rate_limited", "model_connection", "model_unavailable"})


def cause_of(error: BaseException) -> str:
    return next((cause for kind, cause in CAUSES if isinstance(_last(error), kind)), "agent_error")


def retry_after(error: BaseException) -> float | None:
    """Return how many seconds the provider asks for, or ``None`` if no wait would help."""
    error = _last(error)
    if isinstance(error, ai.ModelHTTPError) and not error.in_stream and _lasts(error.status_code):
        return None
    return getattr(error, "retry_after", None) or 0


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
    # For Chat Completions, Pydantic AI says "stop" when the stream gave no reason and no usage.
    announced = "finish_reason" in (response.provider_details or {}) or response.usage.has_values()
    return response.provider_name in {"openai", "azure"} and not announced


def _lasts(status: int) -> bool:
    return status < 500 and status not in {408, 409, 429}


def _last(error: BaseException) -> BaseException:
    """When every fallback model has failed, the last one's error counts."""
    return _last(error.exceptions[-1]) if isinstance(error, BaseExceptionGroup) else error
