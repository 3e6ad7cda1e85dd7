from . import sse
from .page import urls as page

app_name = "conversation_kit"

urlpatterns = [*sse.urlpatterns, *page.urlpatterns]
