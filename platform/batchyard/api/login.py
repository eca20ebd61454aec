"""The routes of `batchyard login` and `logout`. The approval is a page, so that no token can give it."""

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from batchyard.accounts import device_logins
from batchyard.accounts.models import Token
from batchyard.accounts.throttling import address_of
from batchyard.accounts.tokens import revoke_token
from batchyard.api.account_serializers import IssuedTokenSerializer, TokenSerializer
from batchyard.api.authentication import caller
from batchyard.api.bodies import arguments_in, read_query
from batchyard.core.errors import Invalid, TooLarge
from batchyard.manifests.field import Field

_PAGE = "/account/device/"
_LONGEST_BODY = 1024


class NewLoginSerializer(serializers.Serializer[None]):
    machine = serializers.CharField(required=False, help_text="The host name that the user is shown.")


class LoginSerializer(serializers.Serializer[None]):
    deviceCode = serializers.CharField(help_text="For `login/token/`. Show it to nobody.")
    userCode = serializers.CharField(help_text="For the user to compare with the one on the page.")
    verificationUrl = serializers.CharField(help_text="The page on which the user approves.")
    expiresIn = serializers.IntegerField(help_text="In seconds.")
    interval = serializers.IntegerField(help_text="The seconds to wait between two requests for the token.")


class DeviceCodeSerializer(serializers.Serializer[None]):
    deviceCode = serializers.CharField()


class _OpenView(APIView):
    permission_classes = [AllowAny]

    def arguments(self) -> Field:
        """Anybody can send these bodies, so no long one is parsed."""
        read_query(self.request)
        length = str(self.request.META.get("CONTENT_LENGTH") or 0)
        if (
            "HTTP_TRANSFER_ENCODING" in self.request.META
            or not length.isdecimal()
            or int(length) > _LONGEST_BODY
        ):
            raise TooLarge(f"the body must have a Content-Length of at most {_LONGEST_BODY:,} bytes")
        return arguments_in(self.request)


class LoginView(_OpenView):
    @extend_schema(
        request={"application/json": NewLoginSerializer}, responses={201: LoginSerializer}, auth=[]
    )
    def post(self, request: Request) -> Response:
        """Begins a login that a user approves in the browser. It needs no token."""
        login, device_code = device_logins.begin(self.arguments(), address_of(request) or "")
        page = settings.PUBLIC_URL + _PAGE if settings.PUBLIC_URL else request.build_absolute_uri(_PAGE)
        body = {
            "deviceCode": device_code,
            "userCode": login.user_code,
            "verificationUrl": f"{page}?code={login.user_code}",
            "expiresIn": device_logins.LIFE_MINUTES * 60,
            "interval": device_logins.POLL_SECONDS,
        }
        return Response(body, status.HTTP_201_CREATED)


class LoginTokenView(_OpenView):
    @extend_schema(
        request={"application/json": DeviceCodeSerializer},
        responses={201: IssuedTokenSerializer, 204: None},
        auth=[],
    )
    def post(self, request: Request) -> Response:
        """Gives an approved login's token, once. It answers 204 until then, 403 if denied, 404 if expired."""
        if (issued := device_logins.collect(self.arguments())) is None:
            return Response(status=status.HTTP_204_NO_CONTENT)
        body = {**TokenSerializer(issued.token).data, "token": issued.secret}
        return Response(body, status.HTTP_201_CREATED)


class LogoutView(APIView):
    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request) -> Response:
        """Revokes the token that this request comes with."""
        read_query(request)
        if not isinstance(request.auth, Token):
            raise Invalid("this request came with no token")
        revoke_token(caller(request), request.auth)
        return Response(status=status.HTTP_204_NO_CONTENT)
