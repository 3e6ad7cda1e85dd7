"""Tools that change the site's data: through its own forms, and in one transaction."""

from .forms import FormTool
from .transactions import atomic

__all__ = ["FormTool", "atomic"]
