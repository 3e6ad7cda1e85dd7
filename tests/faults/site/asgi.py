from django.conf import settings

from conversation_kit.asgi import application

from .safeguards import SAFEGUARDS

__all__ = ["application"]

for name in settings.FAULTS_WITHOUT:
    SAFEGUARDS[name]()
