# From the top of the repository: docker build --file deploy/Dockerfile --tag batchyard:0.2.0 .
# Any base will do that has Python 3.11 or newer as `python`, with `pip` and `venv`, and `useradd`.
ARG BASE_IMAGE=python:3.11-slim

FROM $BASE_IMAGE AS build
WORKDIR /source
ENV PIP_NO_CACHE_DIR=1
COPY requirements.txt requirements-dev.txt ./
RUN pip install --constraint requirements-dev.txt hatchling
RUN python -m venv /opt/batchyard && /opt/batchyard/bin/pip install --requirement requirements.txt
COPY . .
RUN hatchling build --target wheel && /opt/batchyard/bin/pip install --no-deps dist/*.whl
# Plugins, or a storage class for logs: --build-arg EXTRA_PACKAGES="django-storages[s3]"
ARG EXTRA_PACKAGES=""
RUN set -f; [ -z "$EXTRA_PACKAGES" ] || /opt/batchyard/bin/pip install --constraint requirements.txt $EXTRA_PACKAGES

FROM $BASE_IMAGE
RUN groupadd --gid 10001 batchyard \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/batchyard --no-create-home batchyard \
    && install --directory --owner 10001 --group 10001 /var/lib/batchyard
COPY --from=build /opt/batchyard /opt/batchyard
ENV PATH=/opt/batchyard/bin:$PATH
ENV PYTHONUNBUFFERED=1
ENV BATCHYARD_PRODUCTION=true
ENV BATCHYARD_CLUSTER=kubernetes
ENV BATCHYARD_STATE=/var/lib/batchyard
USER 10001:10001
EXPOSE 8470
ENTRYPOINT ["batchyard"]
CMD ["serve", "web", "--bind", "0.0.0.0:8470"]
