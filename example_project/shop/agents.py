"""The shop's support agent. Its tools see only the signed-in customer's orders."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import QuerySet
from pydantic_ai import Agent, RunContext, ToolFailed

from conversation_kit.assistants import Assistant, Budget, PendingCall
from conversation_kit.requests import RunRequest

from .models import Order
from .scripted import scripted_model

LARGE_REFUND = Decimal(100)


@dataclass
class Visit:
    """Who is asking and, on an order's own page, about which order."""

    customer: User
    order: Order | None


agent = Agent(
    settings.CHAT_MODEL or scripted_model,
    deps_type=Visit,
    instructions="You are the support assistant of a small shop. Be brief and friendly.",
)


@agent.instructions
def name_the_order(ctx: RunContext[Visit]) -> str:
    return f"This chat is about order {ctx.deps.order}." if ctx.deps.order else ""


@agent.tool
def list_orders(ctx: RunContext[Visit]) -> list[dict[str, Any]]:
    """List the customer's orders."""
    return [_describe(order) for order in ctx.deps.customer.orders.all()]


@agent.tool
def find_order(ctx: RunContext[Visit], number: str) -> dict[str, Any]:
    """Look up one of the customer's orders by its number, such as A-1001."""
    return _describe(_own_order(ctx.deps.customer, number))


@agent.tool(requires_approval=True)
def refund_order(ctx: RunContext[Visit], number: str) -> str:
    """Refund one of the customer's orders in full."""
    order = _own_order(ctx.deps.customer, number)
    unrefunded = Order.objects.filter(pk=order.pk).exclude(status=Order.Status.REFUNDED)
    if not unrefunded.update(status=Order.Status.REFUNDED):
        raise ToolFailed(f"Order {order} has been refunded already.")
    return f"Refunded ${order.total} for order {order}."


class Support(Assistant):
    agent = agent

    def get_deps(self, request: RunRequest) -> Visit:
        return Visit(customer=request.user, order=request.subject)

    def get_starters(self, user: User, subject: Order | None) -> list[str]:
        return ["Where is it?", "Refund it"] if subject else ["List my orders"]

    def can_approve(self, user: User, call: PendingCall) -> bool:
        """Customers confirm their own small refunds. A large one needs staff."""
        orders = call.owner.orders.filter(number=call.arguments.get("number"))
        large = orders.filter(total__gt=LARGE_REFUND).exists()
        return user.is_staff or (user == call.owner and not large)

    def get_budgets(self, user: User) -> list[Budget]:
        return [Budget(period="day", tokens=500_000)]


class OrderSupport(Support):
    """The chat on an order's page. Each of its threads is about that order."""

    def get_subjects(self, user: User) -> QuerySet[Order]:
        return Order.objects.filter(customer=user.pk)


def _own_order(customer: User, number: str) -> Order:
    try:
        return customer.orders.get(number=number)
    except Order.DoesNotExist:
        raise ToolFailed(f"You have no order {number}.") from None


def _describe(order: Order) -> dict[str, Any]:
    fields = ["number", "item", "total", "status", "whereabouts"]
    return {name: str(getattr(order, name)) for name in fields}
