"""The base class of every view under /api/v1/."""

from functools import partial
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string
from rest_framework.request import Request
from rest_framework.views import APIView


class BaseAPIView(APIView):
    # Runs the view's handler inside the function that the setting API_CONVENTIONS names. That function checks query
    # parameters and provides dry runs, idempotency keys and ETags. It is named in the settings, as middleware is,
    # because a dry run looks at every app. Mix this class in first where a view has another DRF base class.
    #
    # A docstring here would become the description of every view in the OpenAPI document.

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        # DRF looks the handler up after `initial`, so the conventions run with the caller already authenticated.
        method = str(request.method).lower()
        if method in self.http_method_names and hasattr(self, method):
            apply_conventions = import_string(settings.API_CONVENTIONS)
            setattr(self, method, partial(apply_conventions, self, getattr(self, method)))
