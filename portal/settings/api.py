"""The settings of Django REST framework and drf-spectacular."""

from turnwell import __version__

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["tenants.api.authentication.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_THROTTLE_CLASSES": ["tenants.api.authentication.AccountThrottle"],
    "DEFAULT_PARSER_CLASSES": ["core.http.parsers.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "core.http.parsers.FixedFormatNegotiation",
    "DEFAULT_PAGINATION_CLASS": "core.http.cursor_pagination.KeysetPagination",
    "DEFAULT_SCHEMA_CLASS": "portal.openapi.operations.OperationSchema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "tenants.api.problems.handle_exception",
}
API_CONVENTIONS = "portal.api.conventions.apply_conventions"  # called by core.api.BaseAPIView
SPECTACULAR_SETTINGS = {
    "TITLE": "Turnwell",
    "VERSION": __version__,
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_PATCH": False,
    "POSTPROCESSING_HOOKS": [],  # the default hook moves enums into components, whose names then clash
    "ENUM_GENERATE_CHOICE_DESCRIPTION": False,
}
