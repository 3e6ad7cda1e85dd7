"""The link from a thread to the site's object that it is about."""

from typing import Any

from django.contrib.contenttypes.fields import GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import connections, models, router
from django.db.models import Q, QuerySet, Subquery, Value
from django.db.models.functions import Cast, Concat, Substr

MAX_SUBJECT_KEY_CHARS = 255


class ThreadRelation(GenericRelation):
    """A field for a subject's model: deleting the object deletes the threads about it."""

    def __init__(self, **kwargs: Any) -> None:
        columns = {"content_type_field": "subject_type", "object_id_field": "subject_id"}
        super().__init__(**{"to": "conversation_kit.Thread", **columns, **kwargs})

    def bulk_related_objects(self, *args: Any, **kwargs: Any) -> QuerySet[Any]:
        return super().bulk_related_objects(*args, **kwargs).defer("conversation")


def being_about(subjects: models.Model | QuerySet[Any]) -> Q:
    if isinstance(subjects, QuerySet):
        return Q(subject_type=_type_query(subjects.model), subject_id__in=_keys_of(subjects))
    if not isinstance(subjects, models.Model):
        raise TypeError(f"A subject is a model instance, not {subjects!r}.")
    return Q(subject_type=_type_query(subjects._meta.model), subject_id=key_of(subjects))


def columns_for(subject: models.Model | None) -> dict[str, Any]:
    if subject is None:
        return {}
    return {"subject_type": type_of(subject._meta.model), "subject_id": key_of(subject)}


def type_of(model: type[models.Model]) -> ContentType:
    return ContentType.objects.db_manager(router.db_for_write(ContentType)).get_for_model(model)


def key_of(subject: models.Model) -> str:
    if subject.pk is None:
        raise ValueError("A subject has to be saved first.")
    return str(subject._meta.pk.to_python(subject.pk))


def _type_query(model: type[models.Model]) -> Subquery:
    """``type_of`` without a query of its own, which async code could not make."""
    meta = (model._meta.concrete_model or model)._meta
    types = ContentType.objects.filter(app_label=meta.app_label, model=meta.model_name)
    return Subquery(types.values("pk")[:1])


def _keys_of(subjects: QuerySet[Any]) -> Any:
    """Return the keys as ``key_of`` writes them: in SQL, where the database writes them alike."""
    field: Any = subjects.model._meta.pk
    while field.is_relation:
        field = field.target_field
    alias = router.db_for_write(subjects.model)
    is_ours = alias == router.db_for_write(ContentType) and not subjects.query.is_sliced
    is_uuid = isinstance(field, models.UUIDField)
    if is_ours and is_uuid and not connections[alias].features.has_native_uuid_field:
        cuts = [(1, 8), (9, 4), (13, 4), (17, 4), (21, 12)]
        pieces = [piece for cut in cuts for piece in (Value("-"), Substr("pk", *cut))]
        return subjects.values_list(Concat(*pieces[1:], output_field=models.CharField()))
    if is_ours and (is_uuid or isinstance(field, models.IntegerField | models.CharField)):
        return subjects.values_list(Cast("pk", models.CharField()))
    return [str(key) for key in subjects.using(alias).values_list("pk", flat=True)]
