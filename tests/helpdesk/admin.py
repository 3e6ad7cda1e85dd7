from django.contrib import admin

from conversation_kit.admin import ThreadInline

from .models import Ticket, tickets_of


def staff_scope(user, threads):
    return threads if user.is_superuser else threads.about(tickets_of(user))


@admin.register(Ticket)
class TicketAdmin(admin.ModelAdmin):
    fields = ["summary"]
    inlines = [ThreadInline]

    def get_queryset(self, request):
        return Ticket.objects.all() if request.user.is_superuser else tickets_of(request.user)

    def has_add_permission(self, request):
        return False
