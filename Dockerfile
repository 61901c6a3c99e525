# Any image with Python 3.11 or newer, pip, glibc and Debian's /etc/ssl/certs/ca-certificates.crt will do.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
ARG PIP_INDEX_URL
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY core core
COPY events events
COPY examples examples
COPY experiments experiments
COPY portal portal
COPY quotas quotas
COPY static static
COPY templates templates
COPY tenants tenants
COPY turnwell turnwell
COPY workloads workloads
RUN python -m pip install --constraint constraints.txt hatchling \
    && python -m hatchling build --target wheel
RUN python -m venv --without-pip /opt/turnwell \
    && python -m pip --python /opt/turnwell/bin/python install --constraint constraints.txt dist/*.whl

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="Turnwell" org.opencontainers.image.licenses="Apache-2.0"
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home --shell /usr/sbin/nologin turnwell \
    && install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/turnwell
COPY --from=build /opt/turnwell /opt/turnwell
# The OpenSSL inside psycopg looks for authorities elsewhere, unless it is told.
ENV PATH=/opt/turnwell/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    TURNWELL_DATA_DIR=/var/lib/turnwell
USER 10001:10001
WORKDIR /var/lib/turnwell
EXPOSE 8000
ENTRYPOINT ["turnwell"]
CMD ["serve", "--host", "0.0.0.0"]
