from argparse import ArgumentParser
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command

from example_project.shop.models import Address, Order
from example_project.shop.scripted import next_day

ADDRESSES = [("Home", "12 Linden Road"), ("Office", "3 Market Square")]
ORDERS = [
    ("A-1001", "Ceramic teapot", "38.00", "shipped", "at the Leipzig depot, due on Tuesday"),
    ("A-1002", "Linen tea towels", "19.50", "packing", "in our warehouse"),
    ("A-1003", "Espresso machine", "420.00", "packing", "in our warehouse"),
]


class Command(BaseCommand):
    help = "Migrate, add a customer and a staff login, and serve the example on this machine."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        self.seed()
        address = f"127.0.0.1:{port}"
        self.stdout.write(
            f"Chat:  http://{address}/chat/   (user customer, password customer)\n"
            f"Admin: http://{address}/admin/  (user staff, password staff)\n"
            f"Model: {settings.CHAT_MODEL or 'scripted; set CHAT_MODEL for a real one'}\n"
        )
        self.stdout.flush()
        call_command("runserver", address, use_reloader=False)

    def seed(self) -> None:
        customer = self.login("customer")
        self.login("staff", first_name="Sam", is_staff=True, is_superuser=True)
        home, _ = (
            Address.objects.get_or_create(customer=customer, name=name, street=street)[0]
            for name, street in ADDRESSES
        )
        delivery = {"customer": customer, "address": home, "day": next_day("tuesday")}
        for number, item, total, status, whereabouts in ORDERS:
            details = {"item": item, "status": status, "whereabouts": whereabouts}
            Order.objects.get_or_create(
                number=number, defaults={"total": Decimal(total), **delivery, **details}
            )

    def login(self, name: str, **fields: object) -> User:
        defaults = {"password": lambda: make_password(name), **fields}
        return User.objects.get_or_create(username=name, defaults=defaults)[0]
