from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.utils import quote
from django.forms import Script
from django.http import HttpRequest
from django.urls import NoReverseMatch, URLPattern, reverse

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

STYLES = ["conversation_kit/admin/theme.css", "conversation_kit/admin/admin.css"]


class ReadOnlyAdmin(ModelAdmin):
    """What the kit's lists have in common: nothing is added or edited by hand."""

    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

    #: The only lookups that a URL may hold, besides the filters' own.
    allowed_lookups: frozenset[str] = frozenset()

    class Media:
        css = {"all": ["conversation_kit/code.css", *STYLES]}
        js = [
            "conversation_kit/admin/admin.js",
            "conversation_kit/admin/live.js",
            Script("conversation_kit/admin/forms.js", type="module"),
        ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # Django allows any local field, and ``?title__startswith=`` would spell out the words.
        filters = self.get_list_filter(request)
        own = lookup in self.allowed_lookups or any(
            lookup == getattr(spec, "parameter_name", None) for spec in filters
        )
        return own and "\0" not in value


class ListOnlyAdmin(ReadOnlyAdmin):
    """A list whose rows have no pages of their own, which would show every column."""

    actions = None
    list_display_links = None

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [url for url in super().get_urls() if str(url.name).endswith("_changelist")]

    def thread_url(self, thread_id: str, **place: object) -> str:
        """Empty if the site has unregistered threads."""
        name, site = "admin:conversation_kit_thread_change", self.admin_site.name
        try:
            return reverse(name, args=[quote(thread_id)], query=place, current_app=site)
        except NoReverseMatch:
            return ""


def is_polling(request: HttpRequest) -> bool:
    """Whether an open page asks for itself again. Django's messages are not for that answer."""
    return "X-Page-Version" in request.headers
