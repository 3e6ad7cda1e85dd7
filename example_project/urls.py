from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from .shop import views

urlpatterns = [
    path("", views.orders, name="orders"),
    path("orders/<slug:number>/", views.order, name="order"),
    path("help/returns/", views.returns, name="returns"),
    path("chat/", include("conversation_kit.urls")),
    path("accounts/login/", LoginView.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
]
