import uuid
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from conversation_kit.chat import post
from conversation_kit.exceptions import ChatError
from example_project.shop.models import Order


class Command(BaseCommand):
    help = "A background job: post news of an order in the chat about it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("number")

    def handle(self, *args: Any, number: str, **options: Any) -> None:
        order = Order.objects.filter(number=number).first()
        if order is None:
            raise CommandError(f"There is no order {number}.")
        threads = order.threads.filter(owner=order.customer).order_by("-updated_at")
        thread_id = threads.values_list("pk", flat=True).first() or uuid.uuid4()
        news = f"News of order **{order}**: it is {order.whereabouts}."
        try:
            post(thread_id, news, user=order.customer, agent="order", subject=order)
        except ChatError as error:
            raise CommandError(error) from error
        self.stdout.write(f"Posted in the chat {thread_id}.")
