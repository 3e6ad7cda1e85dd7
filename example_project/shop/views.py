from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from .models import Order


@login_required
def orders(request: HttpRequest) -> HttpResponse:
    own = Order.objects.filter(customer=request.user.pk)
    return render(request, "shop/orders.html", {"orders": own})
