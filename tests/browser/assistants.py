"""Assistants with rules of their own."""

from django.contrib.auth.models import Group
from pydantic_ai.models.test import TestModel

from tests.support.agents import Scripted


class AboutGroups(Scripted):
    def get_subjects(self, user):
        return Group.objects.filter(user=user.pk)

    def get_starters(self, user, subject):
        return [f"Who is in <{subject}>?"]


class WithChoices(Scripted):
    title_model = TestModel(custom_output_text="A written title")

    def get_model_choices(self, user):
        return {"fast": "Fast", "deep": "Thorough"}

    def get_language_model(self, request):
        return TestModel(call_tools=[], custom_output_text=f"From {request.model_choice}")


class Strict(Scripted):
    allow_delete = allow_redo = allow_attachments = False
