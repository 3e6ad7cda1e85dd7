import uuid

from django.contrib.auth.decorators import login_required
from django.db import models
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from conversation_kit.models import Thread


class ShareLink(models.Model):
    token = models.UUIDField(primary_key=True, default=uuid.uuid4)
    thread = models.OneToOneField(Thread, models.CASCADE)

    def __str__(self):
        return self.thread_id


@login_required
@require_POST
def share(request, thread_id):
    thread = get_object_or_404(Thread.objects.only("pk"), pk=thread_id, owner=request.user)
    link, _ = ShareLink.objects.get_or_create(thread=thread)
    return redirect("shared", link.token)


@login_required
@require_POST
def revoke(request, thread_id):
    ShareLink.objects.filter(thread=thread_id, thread__owner=request.user).delete()
    return redirect("conversation_kit:chat")


@never_cache
def shared(request, token):
    threads = Thread.objects.defer("conversation")
    thread = get_object_or_404(threads, sharelink__token=token)
    return render(request, "helpdesk/chats.html", {"threads": [thread]})
