"""Anthropic's prompt cache, as its manual describes it. No entry expires."""

import hashlib
import json

from .rules import count_tokens

#: A shorter start is not cached.
MIN_TOKENS = 1024
#: How many blocks before a marked one are looked at for an entry.
LOOK_BACK = 20
#: What a token costs, as a share of the plain price.
WRITE_PRICE, READ_PRICE = 1.25, 0.1


class PromptCache(set):
    """The digests of the starts of requests that were marked for caching."""

    def use(self, request):
        """Return how many of a request's tokens are read from the cache, and how many written."""
        starts, marked, digest, tokens = [], [], hashlib.sha256(), 0
        for role, block in _blocks(request):
            plain = {key: value for key, value in block.items() if key != "cache_control"}
            digest.update(json.dumps([role, plain]).encode())
            tokens += count_tokens(plain)
            marked += [len(starts)] * ("cache_control" in block)
            starts.append((digest.hexdigest(), tokens))
        marked += [len(starts) - 1] * ("cache_control" in request)
        near = (start for n in marked for start in starts[max(n - LOOK_BACK, 0) : n + 1])
        read = max((tokens for key, tokens in near if key in self), default=0)
        written = dict(starts[n] for n in marked if starts[n][1] >= MIN_TOKENS)
        self.update(written)
        return read, max([read, *written.values()]) - read


def _blocks(request):
    system = {"role": "system", "content": request.get("system", [])}
    yield from (("tool", tool) for tool in request.get("tools", []))
    for message in [system, *request["messages"]]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        yield from ((message["role"], block) for block in blocks)
