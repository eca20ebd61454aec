"""Django's and Celery's settings. Importing them changes nothing on disk. See docs/reference/settings.md."""

import os
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from batchyard.config import login, mail
from batchyard.core import environment
from batchyard.manifests.metric_names import UTILISATION_SECONDS
from batchyard_client.manifest_files import MAX_BYTES
from batchyard_client.servers import state_folder

STATE = state_folder()
PRODUCTION = environment.is_production()

# Batchyard

CLUSTER = environment.choice("BATCHYARD_CLUSTER", ("local", "kubernetes"))
KUBECONFIG = os.environ.get("BATCHYARD_KUBECONFIG") or None
CONFIG_FILE = os.environ.get("BATCHYARD_CONFIG") or None
# Whose pods are ours to place, beyond batchyard's.
SCHEDULER_NAMES = environment.words("BATCHYARD_SCHEDULER_NAMES")
AUTOSCALING = environment.choice("BATCHYARD_AUTOSCALING", ("auto", "on", "off"))
PLACEHOLDER_NAMESPACE = os.environ.get("BATCHYARD_PLACEHOLDER_NAMESPACE") or "batchyard-placeholders"
MAX_PLACEHOLDERS = int(environment.number("BATCHYARD_MAX_PLACEHOLDERS", 500, 1, 10_000))
SECRET_NAMESPACE = os.environ.get("BATCHYARD_SECRET_NAMESPACE") or "batchyard-secrets"
HELPER_IMAGE = os.environ.get("BATCHYARD_HELPER_IMAGE") or "busybox:1"
SERVE_VOLCANO = environment.choice("BATCHYARD_SERVE_VOLCANO", ("false", "true")) == "true"
VOLCANO_NAMESPACES = environment.words("BATCHYARD_VOLCANO_NAMESPACES")
NODES_FILE = os.environ.get("BATCHYARD_NODES") or None
CYCLE_SECONDS = environment.number("BATCHYARD_CYCLE_SECONDS", 1, 0.01, 3600)
LEASE_SECONDS = environment.number("BATCHYARD_LEASE_SECONDS", 10, 1, 3600)
BIND_CONCURRENCY = int(environment.number("BATCHYARD_BIND_CONCURRENCY", 32, 1, 1024))
BIND_TIMEOUT_SECONDS = environment.number("BATCHYARD_BIND_TIMEOUT_SECONDS", 60, 1, 3600)
WEB_WORKERS = int(environment.number("BATCHYARD_WEB_WORKERS", 2, 1, 256))
LOG_CAP_BYTES = int(environment.number("BATCHYARD_LOG_CAP_MIB", 10, 0.001, 10_000) * 2**20)
CODE_CAP_BYTES = int(environment.number("BATCHYARD_CODE_CAP_MIB", 100, 0.001, 10_000) * 2**20)
CODE_QUOTA_BYTES = int(environment.number("BATCHYARD_CODE_QUOTA_MIB", 5120, 1, 10**7) * 2**20)
ARTIFACT_CAP_BYTES = int(environment.number("BATCHYARD_ARTIFACT_CAP_MIB", 1024, 0.001, 100_000) * 2**20)
ARTIFACT_SECONDS = int(environment.number("BATCHYARD_ARTIFACT_SECONDS", 60, 10, 3600))
LOG_RETENTION_DAYS = environment.number("BATCHYARD_LOG_RETENTION_DAYS", 30, 0, 36_500)
# Below 0: no limit.
FINISHED_POD_SECONDS = environment.number("BATCHYARD_FINISHED_POD_SECONDS", 15, -1, 10**9)
HISTORY_DAYS = environment.number("BATCHYARD_HISTORY_DAYS", 0, 0, 36_500)
RATE_LIMIT = environment.number("BATCHYARD_RATE_LIMIT", 500, 0, 1_000_000)
PROMETHEUS_URL = environment.url("BATCHYARD_PROMETHEUS_URL", ("http", "https"))
PROMETHEUS_TOKEN_FILE = os.environ.get("BATCHYARD_PROMETHEUS_TOKEN_FILE") or None
PROMETHEUS_CA_FILE = os.environ.get("BATCHYARD_PROMETHEUS_CA_FILE") or None
LOG_LEVEL = environment.choice("BATCHYARD_LOG_LEVEL", ("info", "debug", "warning", "error")).upper()
LOG_FORMAT = environment.choice(
    "BATCHYARD_LOG_FORMAT", ("json", "plain") if PRODUCTION else ("plain", "json")
)


# Database

# Without these, a query to a machine that has vanished waits for the kernel to give up, which can take hours.
_LIBPQ_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


def _database(url: str) -> dict[str, Any]:
    if not url:
        options = {
            # Without IMMEDIATE, a transaction that reads and then writes fails when another writes.
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
        }
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": STATE / "batchyard.db", "OPTIONS": options}
    import dj_database_url

    try:
        database = dict(dj_database_url.parse(url))
    except ValueError:
        raise environment.SettingError("BATCHYARD_DATABASE_URL is not a valid URL") from None
    return database | {"OPTIONS": _LIBPQ_OPTIONS | database.get("OPTIONS", {})}  # type: ignore[operator]


DATABASE_URL = environment.url("BATCHYARD_DATABASE_URL", ("postgresql", "postgres"))
DATABASES = {"default": _database(DATABASE_URL) | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Celery. A message only wakes somebody up, so none is kept, acknowledged late or answered.

BROKER_URL = environment.url("BATCHYARD_BROKER_URL", ("redis", "rediss"))
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any]
if BROKER_URL:
    CELERY_BROKER_URL = BROKER_URL
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 2, "socket_connect_timeout": 2, "max_retries": 0}
    if BROKER_URL.startswith("rediss:"):
        # Without any option, kombu checks no certificate. Options in the URL replace this one, and then
        # the Redis client checks unless they say otherwise.
        CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": "required"}
else:
    CELERY_BROKER_URL = "localhost"  # unused, but kombu warns without one
    CELERY_BROKER_TRANSPORT = "batchyard.core.file_broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {"folder": str(STATE / "broker"), "polling_interval": 0.02}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_TASK_DEFAULT_QUEUE = "batchyard"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_IMPORTS = ["batchyard.server.tasks", "batchyard_jobflow.tasks"]
OUTBOX_TASK = "batchyard.advance"  # tells flows and schedules of their jobs
AWAITABLE_MODELS = {"job": "jobs.Job", "flow": "batchyard_jobflow.Flow"}  # what `after` can name
# What a watcher of one job or flow is told of, beyond its phase.
PROGRESS_COLUMNS = {
    "jobs.Job": ("phase", "reason", "diagnosis__message", "counts", "deleted_at"),
    "batchyard_jobflow.Flow": ("phase", "message", "counts", "item_counts"),
}
PERIODIC_TASKS = {
    OUTBOX_TASK: 1.0,
    "batchyard.purge": 60.0,
    "batchyard.roll-up-usage": 10.0,
    "batchyard.sweep-usage": 3600.0,
    "batchyard.expire-logs": 3600.0,
    "batchyard.expire-jobs": 15.0,
    "batchyard.expire-flows": 15.0,
    "batchyard.tidy": 3600.0,
}  # seconds between runs; the lease holder sends them
UTILISATION_TASK = "batchyard.read-utilisation"
if PROMETHEUS_URL:
    try:
        _address = urlsplit(PROMETHEUS_URL)
        if not _address.hostname or _address.port == 0:
            raise ValueError
    except ValueError:  # its own message may quote a password
        raise environment.SettingError("BATCHYARD_PROMETHEUS_URL is not a valid URL") from None
    PERIODIC_TASKS[UTILISATION_TASK] = UTILISATION_SECONDS

# Django

_secret_file = STATE / "secret-key"
SECRET_KEY = os.environ.get("BATCHYARD_SECRET_KEY") or (
    _secret_file.read_text() if os.access(_secret_file, os.R_OK) else ""
)
ALLOWED_HOSTS = environment.words("BATCHYARD_ALLOWED_HOSTS", "127.0.0.1 localhost")
INSTALLED_APPS = [
    "batchyard.accounts",  # first, so that its commands replace those of django.contrib.auth
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "rest_framework",
    "django_ace",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "batchyard.changes",
    "batchyard.custom_resources",
    "batchyard.queues",
    "batchyard.jobs",
    "batchyard.leadership",
    "batchyard.reports",
    "batchyard.webhooks",
    "batchyard.server",
    "batchyard_jobflow",
    "batchyard_frontend",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "batchyard.api.rate_limit.Middleware",
    "batchyard_frontend.account.login.LoginRequired",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "batchyard_frontend.receipts.Middleware",
    "batchyard_frontend.middleware.Pages",
    "axes.middleware.AxesMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": ["batchyard_frontend.templatetags.batchyard"],
        },
    }
]
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
DATA_UPLOAD_MAX_MEMORY_SIZE = 4 * MAX_BYTES  # a manifest grows when a browser encodes it
ROOT_URLCONF = "batchyard.server.urls"
AUTH_USER_MODEL = "accounts.User"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "home"
# Cookies ignore ports, and other programs on a laptop use Django's default names.
SESSION_COOKIE_NAME = "batchyard_session"
CSRF_COOKIE_NAME = "batchyard_csrf"
CSRF_FAILURE_VIEW = "batchyard_frontend.account.login.refuse_stale_form"
_LOG_FOLDER = {"location": STATE / "logs", "allow_overwrite": True, "directory_permissions_mode": 0o700}
STORAGES = {
    "logs": environment.json_object("BATCHYARD_LOG_STORAGE")
    or {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": _LOG_FOLDER},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
TIME_ZONE = "UTC"
USE_I18N = False

# Logging in. See docs/operators/security.md.

OIDC = login.provider()
PROXIES = int(environment.number("BATCHYARD_PROXIES", 0, 0, 10))
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if PROXIES else None
USE_X_FORWARDED_HOST = PROXIES > 0
PUBLIC_URL, _public_host = login.public_address()
if PUBLIC_URL:
    ALLOWED_HOSTS.append(_public_host)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
if PRODUCTION and SESSION_COOKIE_SECURE:
    # We serve no TLS, so a proxy does. A client that forges this header harms only itself.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc
    SECURE_HSTS_SECONDS = 365 * 86_400
    # Probes, Prometheus and clients in the cluster go around the proxy, and a token is sent by then.
    SECURE_REDIRECT_EXEMPT = ["^healthz$", "^readyz$", "^api/v1/(?!docs/)"]
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_FAILURE_LIMIT = int(environment.number("BATCHYARD_LOGIN_ATTEMPTS", 5, 1, 1000))
AXES_COOLOFF_TIME = timedelta(minutes=int(environment.number("BATCHYARD_LOGIN_LOCK_MINUTES", 15, 1, 10_080)))
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]  # what a successful login clears
AXES_HANDLER = "batchyard.accounts.throttling.Handler"
AXES_CLIENT_IP_CALLABLE = "batchyard.accounts.throttling.address_of"
AXES_USERNAME_CALLABLE = "batchyard.accounts.throttling.name_of"
AXES_LOCKOUT_CALLABLE = "batchyard_frontend.account.login.locked_out"
AXES_SENSITIVE_PARAMETERS = ["username", "current", "again", "csrfmiddlewaretoken"]  # besides `password`
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_ENABLE_ADMIN = AXES_VERBOSE = False

# Mail. See docs/operators/mail.md.

EMAIL_HOST, EMAIL_PORT, _security, EMAIL_HOST_USER, EMAIL_HOST_PASSWORD, DEFAULT_FROM_EMAIL = (
    mail.mail_server(_public_host)
)
EMAIL_USE_TLS, EMAIL_USE_SSL = _security == "starttls", _security == "tls"
EMAIL_TIMEOUT = 10

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "batchyard.api.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_THROTTLE_CLASSES": ["batchyard.api.rate_limit.Throttle"],
    "DEFAULT_PARSER_CLASSES": ["batchyard.api.bodies.LeaveUnread"],
    "DEFAULT_RENDERER_CLASSES": ["batchyard.api.bodies.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "batchyard.api.bodies.Negotiation",
    "DEFAULT_FILTER_BACKENDS": ["batchyard.api.lists.StrictFilters"],
    "DEFAULT_PAGINATION_CLASS": "batchyard.api.lists.Pages",
    "DEFAULT_SCHEMA_CLASS": "batchyard.api.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "batchyard.api.errors.handle_exception",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Batchyard",
    "DESCRIPTION": "Gang jobs and queues. Send `Authorization: Bearer TOKEN`, or log in.",
    "VERSION": "v1",
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
    "POSTPROCESSING_HOOKS": [
        "drf_spectacular.hooks.postprocess_schema_enums",
        "batchyard.api.openapi.complete_schema",
    ],
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "ENUM_NAME_OVERRIDES": {
        "JobPhase": "batchyard.api.job_serializers.JOB_PHASES",
        "PodPhase": "batchyard.api.job_serializers.POD_PHASES",
        "FlowPhase": "batchyard_jobflow.serializers.FLOW_PHASES",
        "StepPhase": "batchyard_jobflow.serializers.STEP_PHASES",
    },
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "batchyard.core.process_log.JsonFormatter"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": LOG_FORMAT}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "batchyard": {"level": LOG_LEVEL},
        "batchyard_scheduler": {"level": LOG_LEVEL},
        "django": {"level": "ERROR", "handlers": []},
    },
}
