from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from .models import RETURNS_POLICY, Order


@login_required
def orders(request: HttpRequest) -> HttpResponse:
    own = Order.objects.filter(customer=request.user.pk)
    return render(request, "shop/orders.html", {"orders": own})


@login_required
def order(request: HttpRequest, number: str) -> HttpResponse:
    own = get_object_or_404(Order, customer=request.user.pk, number=number)
    return render(request, "shop/order.html", {"order": own})


def returns(request: HttpRequest) -> HttpResponse:
    return render(request, "shop/returns.html", {"policy": RETURNS_POLICY})
