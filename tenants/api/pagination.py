from core.http.cursor_pagination import KeysetPagination as Pages  # noqa: E402, F401, I001, RUF100  # MOVED
from core.http.cursor_pagination import SinglePagePagination as OnePage  # noqa: E402, F401, I001, RUF100  # MOVED
