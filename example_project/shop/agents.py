"""The shop's support agent. Its tools see only the signed-in customer's orders."""

import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone
from pydantic_ai import Agent, RunContext, ToolAnnotations, ToolFailed, ToolReturn

from conversation_kit import chat
from conversation_kit.assistants import Assistant, Budget, PendingCall
from conversation_kit.requests import RunRequest
from conversation_kit.tools import FormTool
from conversation_kit.ui import Card, Changed, Download, Source, progress

from .forms import DeliveryForm
from .models import RETURNS_POLICY, Order
from .scripted import scripted_model

LARGE_REFUND = Decimal(100)
#: Lets the kit call a tool again after a crash.
READ_ONLY = ToolAnnotations(read_only=True)


@dataclass
class Visit:
    """Who is asking and, on an order's own page, about which order."""

    customer: User
    order: Order | None


class ChangeDelivery(FormTool):
    """Change where or when an order is delivered."""

    form_class = DeliveryForm

    def get_queryset(self) -> QuerySet[Order]:
        return _orders_of(self.user).filter(status=Order.Status.PACKING)


agent = Agent(
    settings.CHAT_MODEL or scripted_model,
    deps_type=Visit,
    instructions="You are the support assistant of a small shop. Be brief and friendly.",
    tools=[ChangeDelivery.as_tool()],
)


@agent.instructions
def name_the_day() -> str:
    return f"Today is {timezone.localdate():%A, %Y-%m-%d}."


@agent.instructions
def name_the_order(ctx: RunContext[Visit]) -> str:
    return f"This chat is about order {ctx.deps.order}." if ctx.deps.order else ""


@agent.tool(annotations=READ_ONLY)
def list_orders(ctx: RunContext[Visit]) -> list[dict[str, Any]]:
    """List the customer's orders."""
    return [_describe(order) for order in _orders_of(ctx.deps.customer)]


@agent.tool(annotations=READ_ONLY)
def choose_order(ctx: RunContext[Visit]) -> ToolReturn:
    """Let the customer pick the order that they mean."""
    orders = _orders_of(ctx.deps.customer).values("number", "item")
    card = Card("shop/choice_card.html", {"orders": orders})
    return ToolReturn("Which order do you mean?", metadata=[card])


@agent.tool(annotations=READ_ONLY)
def find_order(ctx: RunContext[Visit], number: str) -> ToolReturn:
    """Look up one of the customer's orders by its number, such as A-1001, and show it."""
    order = _describe(_own_order(ctx.deps.customer, number))
    for step in ["Asking the warehouse", "Asking the carrier"]:
        progress(ctx, step)
        time.sleep(0.4)  # Stands for a slow service.
    return ToolReturn(order, metadata=[Card("shop/order_card.html", order)])


@agent.tool(annotations=READ_ONLY)
def send_invoice(ctx: RunContext[Visit], number: str) -> ToolReturn:
    """Give the customer the invoice of one of their orders."""
    order = _own_order(ctx.deps.customer, number)
    invoice = Download(f"invoice-{order}.txt", f"Invoice {order}\n{order.item}: ${order.total}\n")
    return ToolReturn(f"Here is the invoice for order {order}.", metadata=[invoice])


@agent.tool_plain(annotations=READ_ONLY)
def read_returns_policy() -> ToolReturn:
    """Look up the rules for sending something back."""
    source = Source(title="Returns policy", url=reverse("returns"), excerpt=RETURNS_POLICY[0])
    return ToolReturn(" ".join(RETURNS_POLICY), metadata=[source])


@agent.tool
def ask_for_a_person(ctx: RunContext[Visit], reason: str) -> str:
    """Hand the chat to a member of staff."""
    chat.hand_over(str(ctx.conversation_id), reason=reason)
    return "I have asked a colleague to join us."


@agent.tool(requires_approval=True)
def refund_order(ctx: RunContext[Visit], number: str) -> ToolReturn:
    """Refund one of the customer's orders in full."""
    order = _own_order(ctx.deps.customer, number)
    unrefunded = Order.objects.filter(pk=order.pk).exclude(status=Order.Status.REFUNDED)
    if not unrefunded.update(status=Order.Status.REFUNDED):
        raise ToolFailed(f"Order {order} has been refunded already.")
    return ToolReturn(f"Refunded ${order.total} for order {order}.", metadata=[Changed(order)])


class Support(Assistant):
    agent = agent

    def get_deps(self, request: RunRequest) -> Visit:
        return Visit(customer=request.user, order=request.subject)

    def get_starters(self, user: User, subject: Order | None) -> list[str]:
        if subject:
            return ["Where is it?", "Send me the invoice", "Refund it"]
        return ["Where is my order?", "Can I return it?", "I want to talk to a person"]

    def can_approve(self, user: User, call: PendingCall) -> bool:
        """Customers confirm their own small refunds. A large one needs staff."""
        orders = _orders_of(call.owner).filter(number=call.arguments.get("number"))
        large = orders.filter(total__gt=LARGE_REFUND).exists()
        return user.is_staff or (user == call.owner and not large)

    def get_preview(self, call: PendingCall) -> Card | None:
        order = _orders_of(call.owner).filter(number=call.arguments.get("number")).first()
        return Card("shop/refund_card.html", _describe(order)) if order else None

    def get_budgets(self, user: User) -> list[Budget]:
        return [Budget(period="day", tokens=500_000)]


class OrderSupport(Support):
    """The chat on an order's page. Each of its threads is about that order."""

    def get_subjects(self, user: User) -> QuerySet[Order]:
        return _orders_of(user)


def _orders_of(customer: User) -> QuerySet[Order]:
    return Order.objects.filter(customer=customer.pk)  # A guest has none.


def _own_order(customer: User, number: str) -> Order:
    try:
        return _orders_of(customer).get(number=number)
    except Order.DoesNotExist:
        raise ToolFailed(f"You have no order {number}.") from None


def _describe(order: Order) -> dict[str, Any]:
    fields = ["number", "item", "total", "status", "whereabouts"]
    return {name: str(getattr(order, name)) for name in fields}
