import uuid
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from conversation_kit.chat import ask
from conversation_kit.exceptions import ChatError
from example_project.shop.models import Order


class Command(BaseCommand):
    help = "A background job: pick up the customer's latest chat with news of an order."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("number")

    def handle(self, *args: Any, number: str, **options: Any) -> None:
        order = Order.objects.filter(number=number).first()
        if order is None:
            raise CommandError(f"There is no order {number}.")
        threads = order.customer.conversation_threads.order_by("-updated_at")
        thread_id = threads.values_list("pk", flat=True).first() or uuid.uuid4()
        try:
            answer = ask(thread_id, f"Is there any news of order {order}?", user=order.customer)
        except ChatError as error:
            raise CommandError(error) from error
        self.stdout.write(answer.text)
