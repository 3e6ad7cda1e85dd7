from django.contrib.auth.decorators import login_required
from django.shortcuts import get_object_or_404, render

from .models import tickets_of


@login_required
def ticket_chats(request, pk):
    ticket = get_object_or_404(tickets_of(request.user), pk=pk)
    threads = ticket.threads.defer("conversation").order_by("created_at")
    return render(request, "helpdesk/chats.html", {"threads": threads})
