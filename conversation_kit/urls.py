from django.urls import URLPattern

app_name = "conversation_kit"

urlpatterns: list[URLPattern] = []
