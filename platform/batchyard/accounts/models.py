from django.contrib.auth.models import AbstractUser
from django.db import models


class User(AbstractUser):
    """An admin is a superuser."""


class Token(models.Model):
    """Only a digest is stored. A token is 256 random bits, so a fast hash is enough."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
