"""A tool that the model and a person fill in together, and that the site's own form carries out."""

import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from inspect import cleandoc
from typing import Any, ClassVar

from django.core.exceptions import (
    NON_FIELD_ERRORS,
    ImproperlyConfigured,
    PermissionDenied,
    ValidationError,
)
from django.db import router, transaction
from django.db.models import Model, QuerySet
from django.forms import BaseForm, BaseModelForm, ModelChoiceField
from pydantic_ai import (
    ApprovalRequired,
    ModelRetry,
    RunContext,
    Tool,
    ToolAnnotations,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
)
from pydantic_core import to_jsonable_python

from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.history import MARKS
from conversation_kit.identity import User
from conversation_kit.models import Thread
from conversation_kit.ui import Card, Changed

from . import fields, schemas
from .errors import as_failed_call
from .filling import PK, Filling, Values, changes_in, check_fields
from .transactions import atomic

#: The owner of the thread that is being answered.
current_user: ContextVar[User] = ContextVar("current_user")
#: By ``_key``, so that any process finds the form of a call that waits.
registry: dict[str, type["FormTool"]] = {}


class NoSuchRow(Exception):
    """The ``pk`` names nothing in the tool's queryset."""


class FormTool:
    """Subclass this, set ``form_class``, and give ``as_tool()`` to an agent.

    An instance serves one step of one call. Its methods run in a worker thread.
    """

    form_class: ClassVar[type[BaseForm]]
    permission_required: ClassVar[str | Sequence[str]] = ()
    #: Whether a person sees and submits the form. If not, a valid call runs at once.
    confirm: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        registry[_key(cls)] = cls

    def __init__(self, ctx: RunContext[Any], user: User) -> None:
        self.ctx, self.user = ctx, user
        self.object: Any = None
        #: What the next form is bound to, if anything.
        self.data: Any = None

    @classmethod
    def as_tool(cls) -> Tool[Any]:
        """Raises ``ImproperlyConfigured`` for a form that a chat cannot serve."""
        form_class: Any = getattr(cls, "form_class", None)
        if not (isinstance(form_class, type) and issubclass(form_class, BaseForm)):
            raise ImproperlyConfigured(f"{cls.__name__}.form_class has to be a Django form class.")
        check_fields(cls.__name__, getattr(form_class, "base_fields", {}))
        registry[_key(cls)] = cls  # Again, since a factory may have finished the class later.

        def run(ctx: RunContext[Any], /, **arguments: Any) -> Any:
            return _run(cls(ctx, current_user.get()), arguments)

        async def offer(ctx: RunContext[Any], tool: ToolDefinition) -> ToolDefinition | None:
            return await in_site_thread(_offer, cls(ctx, _owner(cls)), tool)

        async def propose(ctx: RunContext[Any], /, **arguments: Any) -> None:
            if cls.confirm and not ctx.tool_call_approved:
                await in_site_thread(_propose, cls(ctx, current_user.get()), arguments)

        return Tool(
            atomic(run) if _saves_beside_the_kit(form_class) else run,
            name=re.sub(
                r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__
            ).lower(),
            description=cleandoc(cls.__doc__ or ""),
            prepare=offer,
            args_validator=propose,
            annotations=ToolAnnotations(destructive=True),  # So it stays through a regeneration.
            strict=False,
        )

    def has_permission(self) -> bool:
        needed = self.permission_required
        return bool(self.user.has_perms([needed] if isinstance(needed, str) else needed))

    def get_queryset(self) -> QuerySet[Any] | None:
        """Return the rows that a call may name, or ``None`` for a form that edits none."""
        return None

    def get_initial(self) -> dict[str, Any]:
        return {}

    def get_form_kwargs(self) -> dict[str, Any]:
        row = {"instance": self.object} if issubclass(self.form_class, BaseModelForm) else {}
        return {"initial": self.get_initial(), **row}

    def get_form(self, form_class: type[BaseForm] | None = None) -> BaseForm:
        return (form_class or self.form_class)(**self.get_form_kwargs() | {"data": self.data})

    def form_valid(self, form: BaseForm) -> Any:
        """Act on the form, and return what the model is told."""
        if not isinstance(form, BaseModelForm):
            return to_jsonable_python(form.cleaned_data, fallback=_plain)
        is_new, changes = self.object is None, changes_in(form, is_edit=self.object is not None)
        self.object = form.save()
        name = f"{self.object._meta.verbose_name} {self.object}"
        said = [f"{c['label']}: {c['new'] or 'none'}" + _was(c["old"]) + "." for c in changes]
        heading = f"Created {name}, whose pk is {self.object.pk}." if is_new else f"Saved {name}."
        return " ".join([heading, *(said or ["Nothing changed."] * (not is_new))])


def open_form(tool: FormTool, pk: Any, *, lock: bool = False) -> Filling:
    """Check the permission, and find the row. Raises ``PermissionDenied`` or ``NoSuchRow``."""
    if not tool.has_permission():
        raise PermissionDenied
    if (rows := _rows_of(tool)) is not None:
        field = ModelChoiceField(rows)
        try:
            tool.object = field.clean(fields.as_data(field, pk))
            if lock:  # Not through the site's queryset, whose joins may not allow a lock.
                row = rows.model._base_manager.using(rows.db).filter(pk=tool.object.pk)
                list(row.select_for_update().values_list("pk"))
                tool.object = field.clean(tool.object.pk)
        except ValidationError:
            raise NoSuchRow from None
    return Filling(tool)


def _rows_of(tool: FormTool) -> QuerySet[Any] | None:
    if (rows := tool.get_queryset()) is None:
        return None
    # Where it is written, since a replica may be behind.
    return rows.using(rows.all().select_for_update().db)


def _offer(tool: FormTool, definition: ToolDefinition) -> ToolDefinition | None:
    if not tool.has_permission():
        return None
    description = f"{definition.description or ''}\n\n{schemas.usage(tool.confirm)}".strip()
    schema = schemas.of_tool(tool, _rows_of(tool))
    return replace(definition, description=description, parameters_json_schema=schema)


def _propose(tool: FormTool, arguments: Values) -> None:
    """Send a wrong value back to the model, or else pause on the form."""
    with as_failed_call():
        filling = _opened(tool, arguments)
        proposed = filling.without_pk(_without_nulls(arguments))
        form = filling.bind(proposed)
        # What the form would say without the proposal is for the person to mend.
        anyway = _opened(tool, arguments).bind({}).non_field_errors() if form.errors else []
        errors = {name: list(form.errors[name]) for name in proposed if name in form.errors}
        if caused := [error for error in form.non_field_errors() if error not in anyway]:
            errors[NON_FIELD_ERRORS] = caused
        if errors:
            raise _back_to_the_model(tool, schemas.explain(errors, form))
        values = {
            name: value for name, value in filling.values_of(form).items() if name in proposed
        }
        own = {"form": _key(type(tool)), "arguments": filling.with_pk(values), "row": filling.row}
        raise ApprovalRequired({"form": filling.describe(values), MARKS: own})


def _run(tool: FormTool, arguments: Values) -> ToolReturn:
    rows = _rows_of(tool)
    with transaction.atomic(using=_database_of(tool.form_class) if rows is None else rows.db):
        filling = _opened(tool, arguments, lock=True)
        shown = (tool.ctx.tool_call_metadata or {}).get(MARKS, {}).get("row")
        values = filling.without_pk(_without_nulls(arguments) if shown is None else arguments)
        if overwritten := values.keys() & filling.changed_since(shown or {}):
            names = ", ".join(sorted(overwritten))
            raise ToolFailed(f"Nothing was saved, because someone has just changed: {names}.")
        if not (form := filling.bind(values)).is_valid():
            raise _back_to_the_model(tool, schemas.explain(form.errors, form))
        changes = changes_in(form, is_edit=tool.object is not None)
        card = Card(
            "conversation_kit/form_result.html", {"object": filling.title, "changes": changes}
        )
        row = getattr(form, "instance", tool.object)
        before = Changed(row) if tool.object else None  # The row may be deleted.
        result = tool.form_valid(form)
        saved = [o for o in (tool.object, row) if isinstance(o, Model) and not o._state.adding]
        changed = [before] if before else [*map(Changed, saved[:1])]
        return _showing(result, [*([card] if changes else []), *changed])


def _opened(tool: FormTool, arguments: Values, *, lock: bool = False) -> Filling:
    try:
        return open_form(tool, arguments.get(PK), lock=lock)
    except NoSuchRow:
        problem = "pk: That names nothing that this user can change with this tool."
        raise _back_to_the_model(tool, problem) from None


def _back_to_the_model(tool: FormTool, problem: str) -> Exception:
    ctx = tool.ctx  # One retry too many would fail the whole run.
    may_retry = ctx.retry < ctx.max_retries and not ctx.tool_call_approved
    return ModelRetry(problem) if may_retry else ToolFailed(f"Nothing was saved. {problem}")


def _without_nulls(arguments: Values) -> Values:
    """Models write ``null`` for what they leave out, and that must not wipe a value."""
    return {name: value for name, value in arguments.items() if value is not None}


def _showing(result: Any, items: Sequence[object]) -> ToolReturn:
    if not isinstance(result, ToolReturn):
        return ToolReturn(result, metadata=list(items))
    own = result.metadata
    own = own if isinstance(own, list | tuple) else [] if own is None else [own]
    return replace(result, metadata=[*items, *own])


def _key(tool: type[FormTool]) -> str:
    """The classes that one function makes differ in their names or their forms."""
    form = getattr(getattr(tool, "form_class", None), "__name__", "")
    return f"{tool.__module__}.{tool.__qualname__} {tool.__name__} {form}"


def _owner(tool: type[FormTool]) -> User:
    try:
        return current_user.get()
    except LookupError:
        raise ImproperlyConfigured(f"{tool.__name__} works only in a run of the kit's.") from None


def _database_of(form_class: type[BaseForm]) -> str:
    model = form_class._meta.model if issubclass(form_class, BaseModelForm) else Thread
    return router.db_for_write(model)


def _saves_beside_the_kit(form_class: type[BaseForm]) -> bool:
    return _database_of(form_class) == router.db_for_write(Thread)


def _was(old: str) -> str:
    return f" (was {old})" if old else ""


def _plain(value: object) -> object:
    if isinstance(value, QuerySet):
        return list(value)
    return value.pk if isinstance(value, Model) else str(value)
