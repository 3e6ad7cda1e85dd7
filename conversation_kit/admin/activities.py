"""An entry's cards, sources and downloads, as a thread's page shows them."""

from dataclasses import dataclass

from conversation_kit.history.activities import Activity, StoredCard, StoredDownload, StoredSource
from conversation_kit.rendering import cards
from conversation_kit.transports.ag_ui.activities import download_url


@dataclass(frozen=True, slots=True)
class ShownActivity:
    """An activity, with a card's HTML or a download's address."""

    stored: Activity
    html: str = ""
    url: str = ""

    @classmethod
    def of(cls, activity: Activity) -> "ShownActivity":
        match activity:
            case StoredCard():
                return cls(activity, html=cards.render(activity))
            case StoredDownload():
                return cls(activity, url=download_url(activity))
            case StoredSource():
                return cls(activity, url=activity.url)
        return cls(activity)
