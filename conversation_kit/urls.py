from .transports.ag_ui import views as ag_ui
from .transports.page import urls as page

app_name = "conversation_kit"

urlpatterns = [*ag_ui.urlpatterns, *page.urlpatterns]
