from datetime import timedelta
from typing import Any

from django.db import migrations, models
from django.db.models import Q
from django.utils import timezone


def limit_sign_on_users(apps: Any, schema_editor: Any) -> None:
    """Their sessions were made without a check of who gets in, and their tokens could last for ever."""
    now = timezone.now()
    latest = now + timedelta(days=90)
    apps.get_model("accounts", "User").objects.filter(identity__isnull=False).update(session_epoch=1)
    apps.get_model("accounts", "Identity").objects.update(groups_known_at=now)
    apps.get_model("accounts", "Token").objects.filter(
        Q(expires_at=None) | Q(expires_at__gt=latest), user__identity__isnull=False
    ).update(expires_at=latest)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0003_expiry_and_identities")]

    operations = [
        migrations.AddField(
            model_name="identity",
            name="groups_known_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="token",
            name="scope",
            field=models.CharField(db_default="all", default="all", max_length=16),
        ),
        migrations.AddField(
            model_name="user",
            name="session_epoch",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.RunPython(limit_sign_on_users, migrations.RunPython.noop),
    ]
