from django.apps import apps
from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("chat/", include("conversation_kit.urls")),
    path("admin/", admin.site.urls),
]

if apps.is_installed("tests.helpdesk"):  # The benchmarks leave it out.
    from tests.helpdesk import sharing, views

    urlpatterns += [
        path("tickets/<uuid:pk>/chats/", views.ticket_chats),
        path("share/<thread_id>/", sharing.share),
        path("revoke/<thread_id>/", sharing.revoke),
        path("shared/<uuid:token>/", sharing.shared, name="shared"),
    ]
