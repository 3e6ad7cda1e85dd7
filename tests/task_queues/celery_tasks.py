from . import recipe

exec(recipe("celery"))
