import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "batchyard.settings")

app = Celery("batchyard")
app.config_from_object("django.conf:settings", namespace="CELERY")
