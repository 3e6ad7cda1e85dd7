from conversation_kit.models import Feedback
from tests.support.staffing import save_thread, signed_in, turn


def test_a_comment_stays_with_the_rating_that_it_was_written_for(user):
    save_thread("t", turn("Hello"), user)

    def rate(**verdict):
        url = "/chat/threads/t/messages/m1-assistant-1/feedback/"
        signed_in(user).put(url, verdict, content_type="application/json")
        return Feedback.objects.values_list("rating", "comment").get()

    assert rate(rating="down", comment="Too short") == ("down", "Too short")
    assert rate(rating="down") == ("down", "Too short")
    assert rate(rating="up") == ("up", "")
