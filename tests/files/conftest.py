import pytest

from tests.support import agents
from tests.support.staffing import signed_in
from tests.support.stored import parts_of


class Customer:
    """Uploads and asks over HTTP, as a client does."""

    def __init__(self, user):
        self.client = signed_in(user)

    def post(self, data, name="file", **headers):
        return self.client.post(
            "/chat/attachments/",
            data,
            "application/octet-stream",
            query_params={"name": name},
            headers=headers,
        )

    def upload(self, data, name="file", **headers):
        response = self.post(data, name, **headers)
        assert response.status_code == 201, response.content
        return response.json()

    def send(self, **frame):
        response = self.client.post("/chat/ag-ui/", {"threadId": "t", **frame}, "application/json")
        if response.streaming:
            list(response.streaming_content)
        return response

    def ask(self, prompt="Look", *uploads):
        """Return all that the model was sent in the user's name."""
        response = self.send(prompt=prompt, attachments=[upload["id"] for upload in uploads])
        assert response.status_code == 200, response.content
        return self.sent()

    def sent(self):
        contents = [part.content for part in parts_of(agents.requests[-1], "user-prompt")]
        return [item for c in contents for item in ([c] if isinstance(c, str) else c)]


@pytest.fixture
def customer(user, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    return Customer(user)
