from django.contrib import admin

from conversation_kit.admin import ThreadInline

from .models import Order

admin.site.register(
    Order, list_display=["number", "customer", "item", "total", "status"], inlines=[ThreadInline]
)
