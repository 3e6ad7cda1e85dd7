"""A site's Celery app. Its broker is a folder, so that no service has to be running."""

import os
import time

from celery import Celery

app = Celery(broker="filesystem://")
folders = ["data_folder_in", "data_folder_out", "control_folder"]
app.conf.broker_transport_options = {"polling_interval": 0.05} | dict.fromkeys(
    folders, os.environ["TEST_BROKER"]
)

app.autodiscover_tasks(["tests.task_queues"], "celery_tasks")

if __name__ == "__main__":
    for name, thread_id in [("summarize", "a"), ("follow_up", "a"), ("summarize", "b")]:
        app.send_task(f"tests.task_queues.celery_tasks.{name}", [thread_id])
        time.sleep(0.01)  # Messages are ordered by the millisecond.
