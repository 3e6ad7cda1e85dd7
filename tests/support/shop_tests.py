"""A site's tests as it would write them. ``test_testing`` runs them with Django's own runner."""

import sys

from django.contrib.auth.models import User
from django.db import connection
from django.test import TestCase, TransactionTestCase

from conversation_kit.chat import aask, approve, ask
from conversation_kit.stores import DjangoConversationStore
from conversation_kit.testing import Script, call, check_store
from example_project.shop.models import Order


class Shop:
    def setUp(self):
        self.customer = User.objects.create(username="customer")
        self.order = Order.objects.create(
            customer=self.customer, number="A-1001", item="Kettle", total=20
        )

    def test_the_setting(self):
        self.assertTrue(connection.is_in_memory_db())
        self.assertNotIn("pytest", sys.modules)

    def test_a_tool(self):
        with Script(call("find_order", number="A-1001"), "It is on its way.") as script:
            ask("t", "Where is A-1001?", user=self.customer)
        self.assertEqual(script.results["find_order"]["item"], "Kettle")

    def test_an_approval(self):
        with Script(call("refund_order", number="A-1001"), "Done."):
            [interrupt] = ask("t", "Refund it", user=self.customer).interrupts
            approve("t", interrupt.id, by=self.customer)
        self.order.refresh_from_db()
        self.assertEqual(self.order.status, "refunded")

    async def test_async(self):
        async with Script(call("list_orders"), "One order.") as script:
            await aask("t", "My orders?", user=self.customer)
        self.assertEqual(len(script.results["list_orders"]), 1)


class InATransaction(Shop, TestCase):
    pass


class Committing(Shop, TransactionTestCase):
    def test_a_store(self):
        check_store(DjangoConversationStore())
