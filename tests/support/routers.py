"""Database routers, as sites write them."""


class Replicated:
    """Reads the kit's tables from the database ``replica``."""

    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label == "conversation_kit" else "default"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, first, second, **hints):
        return True


class Apart:
    """Keeps the kit's tables in the database ``chat``."""

    def db_for_write(self, model, **hints):
        return "chat" if model._meta.app_label == "conversation_kit" else None

    db_for_read = db_for_write
