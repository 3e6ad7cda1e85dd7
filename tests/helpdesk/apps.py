from importlib import import_module

from django.apps import AppConfig


class HelpdeskConfig(AppConfig):
    name = "tests.helpdesk"

    def import_models(self):
        super().import_models()
        import_module(f"{self.name}.sharing")
        import_module(f"{self.name}.remembering")
