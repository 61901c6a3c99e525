from core.http.serializers import serialized_instances as instances_of  # noqa: E402, F401, I001, RUF100  # MOVED
