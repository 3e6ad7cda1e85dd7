from django.contrib import admin

from .models import Order

admin.site.register(Order, list_display=["number", "customer", "item", "total", "status"])
