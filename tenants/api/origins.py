from tenants.api.serializers import OriginSerializer as OriginSerializer  # noqa: E402, F401, I001, RUF100  # MOVED
