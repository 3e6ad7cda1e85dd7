from .transports.ag_ui import views as ag_ui
from .transports.ai_sdk import views as ai_sdk
from .transports.page import urls as page

app_name = "conversation_kit"

urlpatterns = [*ag_ui.urlpatterns, *ai_sdk.urlpatterns, *page.urlpatterns]
